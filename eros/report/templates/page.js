// The links are plain anchors, and work without this script. The script scrolls the source's own pane, so that the
// summary stays in view. It also lights all of a claim's evidence, and gives the focus back to the link on Back.
// A history entry's state has the index of the link that led to it, `via`, and of the link that left it, `left`.
const links = [...document.querySelectorAll('a[href^="#"]')];
const back = document.getElementById("back");

function arrive() {
  const { via, left } = history.state ?? {};
  const target = document.getElementById(location.hash.slice(1));
  const places = links[via]?.dataset.places?.split(" ") ?? [target?.id];
  for (const part of document.querySelectorAll(".found")) part.classList.remove("found");
  for (const place of places) {
    for (const part of document.querySelectorAll(`[data-place="${place}"]`)) part.classList.add("found");
  }
  links[via]?.closest(".linked")?.classList.add("found");
  back.hidden = !links[via];
  const pane = target?.closest(".source");
  if (pane) {
    pane.scrollTop += target.getBoundingClientRect().top - pane.getBoundingClientRect().top - pane.clientHeight / 4;
  }
  if (target) target.after(back); // One Tab then reaches the button.
  if (links[left]) {
    links[left].focus();
  } else if (target) {
    target.scrollIntoView({ block: pane ? "nearest" : "start" });
    target.tabIndex = -1;
    target.focus({ preventScroll: true });
  }
}

function goBack() {
  back.hidden = true; // A key that is held down must not go back twice, and leave the page.
  history.back();
}

document.addEventListener("click", (event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  const sentence = getSelection().isCollapsed ? event.target.closest(".linked") : null;
  const link = event.target.closest("a[href]") ?? sentence?.querySelector(".cite");
  if (!link) return;
  event.preventDefault();
  history.replaceState({ ...history.state, left: links.indexOf(link) }, "");
  // In a notebook's frame, a relative address would be resolved against the notebook's.
  history.pushState({ via: links.indexOf(link) }, "", location.href.split("#")[0] + link.getAttribute("href"));
  arrive();
});
back.addEventListener("click", goBack);
document.addEventListener("keydown", (event) => event.key === "Escape" && !back.hidden && goBack());
addEventListener("popstate", arrive);
arrive();
