// From a command's arguments to the code that it runs.
"use strict";

const { begin, process, write } = load("process");

function refuse(code, message) {
  write(2, `cubby: ${message}\n`);
  load("core").exit(code);
}

// Returns a promise of its end.
async function start(argv, env) {
  const [first, ...rest] = argv;
  if (first === "-e" || first === "-p") {
    begin(["[eval]", ...rest.slice(1)], env);
    if (rest.length === 0) refuse(2, `${first} needs code`);
    const code = first === "-e" ? rest[0] : `console.log(await (${rest[0].replace(/;\s*$/, "")}\n))`;
    return load("modules").evaluate(code);
  }
  begin(argv, env);
  if (!/\.(m?[jt]s|wasm)$/.test(first)) {
    refuse(
      127,
      `${JSON.stringify(first)} is not a .js, .mjs, .ts, .mts or .wasm file, and an isolate runs only those, ` +
        "-e CODE and -p EXPRESSION; for Linux commands use --isolation container, gvisor or microvm",
    );
  }
  let path;
  try {
    path = native.realPath(first);
  } catch (error) {
    refuse(127, error.message);
  }
  process.argv[1] = path;
  return first.endsWith(".wasm") ? load("wasi").run(path, argv, env) : load("modules").runFile(path);
}

return { start };
