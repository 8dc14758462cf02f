// A link scrolls the source's own pane, so that the summary stays in view. Without scripts it is a plain link.
document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#"]');
  const target = link && document.getElementById(link.getAttribute("href").slice(1));
  if (!target) return;
  event.preventDefault();
  for (const part of document.querySelectorAll(".found")) part.classList.remove("found");
  for (const part of document.querySelectorAll(`[data-place="${target.id}"]`)) part.classList.add("found");
  const pane = target.closest(".source");
  if (pane) {
    pane.scrollTop += target.getBoundingClientRect().top - pane.getBoundingClientRect().top - pane.clientHeight / 3;
  }
  target.scrollIntoView({ block: pane ? "nearest" : "start" });
  target.tabIndex = -1;
  target.focus({ preventScroll: true });
});
