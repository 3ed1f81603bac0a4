"""Runs code for E2B's code-interpreter SDKs. Each context is a Jupyter kernel. Takes its port as its argument."""

import asyncio
import contextlib
import json
import os
import queue
import re
import sys
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from tornado import web

Json = dict[str, Any]

TOP = Path(__file__).parent
HOME = "/home/user"
LANGUAGES = {"py": "python", "js": "javascript", "ts": "typescript", "sh": "bash"}
FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    "e2b/data": "data",
}
COLOURS = re.compile(r"\x1b\[[0-9;]*m")

# A table also comes as its columns. Naming the type spares a context that uses none the import.
PYTHON_PRELUDE = """
def _prepare(formatters):
    import json
    from IPython.core.formatters import BaseFormatter
    class Columns(BaseFormatter):
        format_type, print_method, _return_type = "e2b/data", "_repr_e2b_data_", (dict,)
    def columns(table):
        rows = json.loads(table.to_json(orient="values", date_format="iso", default_handler=str))
        return {str(name): [row[at] for row in rows] for at, name in enumerate(table.columns)}
    formatters.formatters["e2b/data"] = formatter = Columns(parent=formatters)
    for module in ("pandas", "pandas.core.frame"):
        formatter.for_type_by_name(module, "DataFrame", columns)
_prepare(get_ipython().display_formatter)
del _prepare
"""
DENO = str(TOP / "bin/deno")
# Its kernel passes on only what goes through `console`.
DENO_PRELUDE = """
globalThis.require = (await import("node:module")).createRequire(Deno.cwd() + "/")
for (const name of ["stdout", "stderr"]) {
  process[name].write = (data, ...rest) => {
    Deno.jupyter.broadcast("stream", {name, text: typeof data === "string" ? data : new TextDecoder().decode(data)})
    rest.find((one) => typeof one === "function")?.()
    return true
  }
}
"""
MARK = f"end of output {uuid.uuid4()} "
LOST = "The kernel has ended, and its variables are lost."


class Manager(AsyncKernelManager):  # type: ignore[misc]
    """Takes its kernel's command line, and not the name of one that is installed."""

    command: list[str]

    @property
    def kernel_spec(self) -> KernelSpec:
        return KernelSpec(argv=self.command, interrupt_mode="signal" if "ipykernel" in self.command else "message")


def output_of(kind: str, content: Json) -> Json | None:
    if kind == "stream" and not content["text"].startswith(MARK):
        return printed(content["name"], content["text"])
    if kind == "execute_input":
        return {"type": "number_of_executions", "execution_count": content["execution_count"]}
    if kind == "error":
        return error(content["ename"], content["evalue"], "\n".join(content["traceback"]))
    if kind not in ("execute_result", "display_data") or not content["data"]:
        return None
    result = {FORMATS[form]: value for form, value in content["data"].items() if form in FORMATS}
    if "text" in result:
        result["text"] = COLOURS.sub("", result["text"])
    if extra := {form: value for form, value in content["data"].items() if form not in FORMATS}:
        result["extra"] = extra
    return {"type": "result", "is_main_result": kind == "execute_result", **result}


def printed(stream: str, text: str) -> Json:
    return {"type": stream, "text": text, "timestamp": time.time_ns()}


def error(name: str, value: str, traceback: str = "") -> Json:
    return {"type": "error", "name": name, "value": value, "traceback": COLOURS.sub("", traceback)}


async def syntax_error(code: str) -> Json:
    """Deno's kernel says only that such code has failed. Its formatter says where."""
    pipe = asyncio.subprocess.PIPE
    formatter = await asyncio.create_subprocess_exec(DENO, "fmt", "--ext=ts", "-", stdin=pipe, stdout=pipe, stderr=pipe)
    report = COLOURS.sub("", (await formatter.communicate(code.encode(errors="replace")))[1].decode(errors="replace"))
    first = report.partition("\n")[0].removeprefix("error: ").removeprefix("SyntaxError: ")
    return error("SyntaxError", first or "the code is not valid", report)


class Context:
    def __init__(self, language: str, directory: str) -> None:
        self.id, self.language, self.directory = str(uuid.uuid4()), LANGUAGES.get(language, language), directory
        if self.language not in LANGUAGES.values():
            raise web.HTTPError(400, f"there is no kernel for {language}; there are {', '.join(LANGUAGES.values())}")
        if not os.path.isdir(directory):
            raise web.HTTPError(400, f"{directory} is not a directory")
        self.is_python = self.language in ("python", "bash")
        self.turn = asyncio.Lock()
        self.manager: Manager | None = None
        self.client: Any = None
        self.owes_news_of_loss = False

    def describe(self) -> Json:
        return {"id": self.id, "language": self.language, "cwd": self.directory}

    async def start(self) -> None:
        """Needs the turn."""
        self.manager = manager = Manager(connection_file=f"{RUNTIME}/{uuid.uuid4()}.json")
        python = [sys.executable, "-m", "ipykernel", "--HistoryManager.enabled=False", "-f", "{connection_file}"]
        deno = [DENO, "jupyter", "--kernel", "--conn", "{connection_file}"]
        manager.command = python if self.is_python else deno
        variables = {"MPLCONFIGDIR": str(TOP / "matplotlib"), "IPYTHONDIR": RUNTIME, "DENO_NO_UPDATE_CHECK": "1"}
        await manager.start_kernel(cwd=self.directory, env=variables | dict(os.environ))
        self.client = manager.client()
        self.client.start_channels(stdin=False, hb=False)
        await self.client.wait_for_ready(timeout=60)
        await self.run_quietly(PYTHON_PRELUDE if self.is_python else DENO_PRELUDE)

    async def stop(self) -> None:
        manager, self.manager = self.manager, None
        if manager:
            await manager.shutdown_kernel(now=True)

    async def run_quietly(self, code: str) -> None:
        async for _ in self.send(code, lambda: False, silent=True):
            pass

    async def send(self, code: str, is_abandoned: Callable[[], bool], *, silent: bool = False) -> AsyncIterator[Json]:
        manager, client = self.manager, self.client
        request = client.execute(code, silent=silent, store_history=not silent, allow_stdin=False, stop_on_error=False)
        has_begun, has_error, gives_up_at = False, False, None
        # Deno's kernel is idle before its output has all come, and names the latest request as the source of any.
        # So another request prints a mark behind it. A flood of output can lose that, so silence sends it again.
        mark, is_fenced = MARK + str(uuid.uuid4()), False
        fence = f"void Deno.jupyter.broadcast('stream', {{name: 'stdout', text: '{mark}'}})"
        while manager and manager is self.manager and await manager.is_alive():
            # An interrupt that comes before the code runs is lost.
            if has_begun and is_abandoned() and not gives_up_at and not is_fenced:
                gives_up_at = time.monotonic() + 5
                await manager.interrupt_kernel()
            if gives_up_at and time.monotonic() > gives_up_at:
                break
            try:
                message = await client.get_iopub_msg(timeout=1 if is_fenced else 0.1)
            except queue.Empty:
                if is_fenced:
                    client.execute(fence, store_history=False)
                continue
            kind, content = message["msg_type"], message["content"]
            is_ours = message["parent_header"].get("msg_id") == request
            is_idle = is_ours and content.get("execution_state") == "idle"
            has_begun |= is_ours and kind == "execute_input"
            if is_idle and not self.is_python:
                client.execute(fence, store_history=False)
                is_fenced, gives_up_at = True, None
            elif is_idle or content.get("text") == mark:
                if await self.has_failed(request) and not has_error and not self.is_python:
                    yield await syntax_error(code)
                return
            elif (is_ours or (is_fenced and kind != "execute_input")) and (output := output_of(kind, content)):
                has_error |= kind == "error"
                yield output
        await self.stop()
        client.stop_channels()
        self.owes_news_of_loss = is_abandoned()
        yield error("KernelDied", f"{LOST} The next call starts another.")

    async def has_failed(self, request: str) -> bool:
        with contextlib.suppress(queue.Empty):
            while (reply := await self.client.get_shell_msg(timeout=1))["parent_header"].get("msg_id") != request:
                pass
            return bool(reply["content"]["status"] == "error")
        return False

    def variable_changes(self, variables: dict[str, str]) -> tuple[str, str]:
        """The code that sets them, and the code that puts back what they were."""
        given = json.dumps(json.dumps(variables))
        if self.is_python:
            load = f"__import__('json').loads({given})"
            environ = "__import__('os').environ"
            return (
                f"_saved = {{k: {environ}.get(k) for k in {load}}}; {environ}.update({load})",
                f"[{environ}.pop(k, 0) if v is None else {environ}.update({{k: v}}) for k, v in _saved.items()]",
            )
        return (
            f"globalThis._saved = Object.entries(JSON.parse({given}))"
            ".map(([k, v]) => { const old = Deno.env.get(k); Deno.env.set(k, v); return [k, old] })",
            "_saved.forEach(([k, v]) => v === undefined ? Deno.env.delete(k) : Deno.env.set(k, v))",
        )

    async def run(self, code: str, variables: dict[str, str], is_abandoned: Callable[[], bool]) -> AsyncIterator[Json]:
        async with self.turn:
            if not self.manager:
                await self.start()
            if is_abandoned():
                return
            if self.owes_news_of_loss:
                self.owes_news_of_loss = False
                yield printed("stderr", f"The last code could not be interrupted. {LOST}\n")
            setting, resetting = self.variable_changes(variables)
            if variables:
                await self.run_quietly(setting)
            async for output in self.send(f"%%bash\n{code}" if self.language == "bash" else code, is_abandoned):
                yield output
            if variables and self.manager:
                await self.run_quietly(resetting)


RUNTIME = tempfile.mkdtemp(prefix="interpreter-", dir="/dev/shm")
contexts: dict[str, Context] = {}
defaults: dict[str, Context] = {}


def default_context(language: str) -> Context:
    language = LANGUAGES.get(language, language)
    if language not in defaults or defaults[language].id not in contexts:
        defaults[language] = Context(language, HOME)
        contexts[defaults[language].id] = defaults[language]
    return defaults[language]


def context_with(identity: str) -> Context:
    if identity not in contexts:
        raise web.HTTPError(404, f"Context {identity} not found")
    return contexts[identity]


class Handler(web.RequestHandler):  # type: ignore[misc]
    is_abandoned = False

    def on_connection_close(self) -> None:
        self.is_abandoned = True

    def write_error(self, status_code: int, **details: Any) -> None:
        failure = details["exc_info"][1]
        self.finish(getattr(failure, "log_message", None) or str(failure))

    def answer(self, value: object) -> None:
        self.set_header("Content-Type", "application/json")
        self.write(json.dumps(value))

    def body(self) -> Json:
        with contextlib.suppress(ValueError):
            if isinstance(given := json.loads(self.request.body or "{}"), dict):
                return given
        raise web.HTTPError(400, "the request is not a JSON object")


class Execute(Handler):
    async def post(self) -> None:
        given = self.body()
        identity, language = given.get("context_id"), given.get("language") or "python"
        context = context_with(identity) if identity else default_context(language.lower())
        self.set_header("Content-Type", "application/x-ndjson")
        self.flush()
        async for output in context.run(
            given.get("code") or "", given.get("env_vars") or {}, lambda: self.is_abandoned
        ):
            if not self.is_abandoned:
                self.write(json.dumps(output) + "\n")
                with contextlib.suppress(OSError):
                    await self.flush()
        self.write('{"type": "end_of_execution"}\n')


class Contexts(Handler):
    def get(self) -> None:
        self.answer([context.describe() for context in contexts.values()])

    async def post(self) -> None:
        given = self.body()
        context = Context((given.get("language") or "python").lower(), given.get("cwd") or HOME)
        async with context.turn:
            await context.start()
        contexts[context.id] = context
        self.answer(context.describe())


class OneContext(Handler):
    async def delete(self, identity: str) -> None:
        await contexts.pop(context_with(identity).id).stop()

    async def post(self, identity: str) -> None:
        context = context_with(identity)
        await context.stop()
        async with context.turn:
            if not context.manager:
                await context.start()


async def main() -> None:
    routes = [("/execute", Execute), ("/contexts", Contexts), ("/contexts/([^/]+)(?:/restart)?", OneContext)]
    web.Application(routes).listen(int(sys.argv[1]), "127.0.0.1")
    # Most sandboxes run Python first, and soon.
    context = default_context("python")
    async with context.turn:
        await context.start()
    await asyncio.Event().wait()


asyncio.run(main())
