"""Defines the server's routes, which call a `Summarizer` and a `Checker`."""

import time
from collections.abc import Callable
from secrets import compare_digest, token_hex
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from eros.data.chat import DEFAULT_PROMPT, DOCUMENT
from eros.data.tables import json_line
from eros.server.batcher import Batcher
from eros.server.schemas import MAX_TOKENS, ChatBody, CheckBody, SummarizeBody


def create_app(name: str, summarizer: Any, load_checker: Callable, defaults: dict, api_key: str | None) -> FastAPI:
    async def authorize(token: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> None:
        if not compare_digest(token.credentials.encode(), str(api_key).encode()):
            raise HTTPException(401, "the API key is wrong.", {"WWW-Authenticate": "Bearer"})

    app = FastAPI(title="eros", max_body_size=4_000_000, responses={"4XX": {"description": "Refused"}})
    guards = [] if api_key is None else [Depends(authorize)]
    batched = Batcher()

    def write(documents: list[str], **options: Any) -> list[dict]:
        checker = load_checker() if options["verify"] else None
        return [summary.to_dict() for summary in summarizer(documents, checker=checker, **options)]

    def judge(pairs: list[tuple[str, str]]) -> list[dict]:
        checked = load_checker()(*zip(*pairs, strict=True))
        return [summary.to_dict() | {"document": summary.provenance.document} for summary in checked]

    @app.exception_handler(RequestValidationError)
    async def refuse(_: Any, error: RequestValidationError) -> Response:
        faults = [f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:3]]
        return Response(json_line({"detail": "; ".join(faults)}), 422, media_type="application/json")

    @app.post("/summarize", dependencies=guards)
    async def summarize(body: SummarizeBody) -> dict:
        options = defaults | body.model_dump(exclude={"documents"}, exclude_none=True)
        return {"rows": [{"id": at} | row for at, row in enumerate(await batched(write, body.documents, options), 1)]}

    @app.post("/check", dependencies=guards)
    async def check(body: CheckBody) -> dict:
        if len(body.documents) != len(body.summaries):
            raise HTTPException(422, "documents and summaries differ in number. Give a document for each summary.")
        rows = await batched(judge, list(zip(body.documents, body.summaries, strict=True)), {})
        return {"rows": [{"id": at} | row for at, row in enumerate(rows, 1)]}

    @app.post("/v1/chat/completions", dependencies=guards)
    async def chat_completions(body: ChatBody) -> Any:
        content = next((message.content for message in reversed(body.messages) if message.role == "user"), None) or ""
        text = content if isinstance(content, str) else "\n\n".join(part.get("text", "") for part in content)
        document = text.removesuffix(DEFAULT_PROMPT.removeprefix(DOCUMENT))  # `llm:` appends this instruction.
        options = dict(defaults)
        if body.temperature:
            options |= {"do_sample": True, "temperature": max(body.temperature, 0.001), "top_p": body.top_p}
        if body.max_tokens:  # Programs often ask for more tokens than a summarizer can write.
            options["max_target_length"] = min(body.max_tokens, summarizer.model.target_limit or MAX_TOKENS)
        [row] = await batched(write, [document], options)
        choice: dict = {"index": 0, "finish_reason": "length" if row["truncated"] else "stop"}
        choice["delta" if body.stream else "message"] = {"role": "assistant", "content": row["prediction"]}
        reply = {"id": token_hex(), "created": int(time.time()), "model": name, "choices": [choice], "eros": row}
        if body.stream:
            chunk = json_line(reply | {"object": "chat.completion.chunk"})
            return Response(f"data: {chunk}\n\ndata: [DONE]\n\n", media_type="text/event-stream")
        return reply | {"object": "chat.completion"}

    models = {"object": "list", "data": [{"id": name, "object": "model", "created": 0, "owned_by": "eros"}]}
    app.add_api_route("/v1/models", lambda: models, name="models", dependencies=guards)
    app.add_api_route("/health", lambda: {"status": "ok"}, name="health")
    return app
