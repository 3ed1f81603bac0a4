// Finds modules, and gives their source as JavaScript. A module's name is its real path, or node:NAME.
"use strict";

const BUILTINS = {
  __proto__: null,
  fs: () => load("fs").fs,
  "fs/promises": () => load("fs").fs.promises,
  path: () => load("path"),
  process: () => load("process").process,
};
const EVAL = "[eval]";
let evaluated = "";
let entry;

const builtin = (name) => BUILTINS[name.replace(/^node:/, "")]?.();
const readText = (path) => load("fs").fs.readFileSync(path, "utf8");
const directoryOf = (name) => (name?.startsWith("/") ? name.slice(0, name.lastIndexOf("/")) : native.realPath("."));

function isFile(path) {
  return load("fs").fs.statSync(path, { throwIfNoEntry: false })?.isFile() ?? false;
}

// TypeScript's imports may leave the extension out, or name the file that it would be compiled to.
function findFile(path) {
  const endings = ["", ".ts", ".js", ".mjs", "/index.ts", "/index.js"];
  const found = [...endings.map((ending) => path + ending), path.replace(/\.(m?)js$/, ".$1ts")].find(isFile);
  return found && native.realPath(found);
}

// The target that a package's "exports" has for a module.
function targetOf(target) {
  if (typeof target !== "object" || target === null) return target;
  const isOurs = (condition) =>
    Array.isArray(target) || ["import", "module", "worker", "browser", "default"].includes(condition);
  return Object.keys(target)
    .filter(isOurs)
    .map((condition) => targetOf(target[condition]))
    .find(Boolean);
}

function findInPackage(root, subpath) {
  const manifest = isFile(`${root}/package.json`) ? JSON.parse(readText(`${root}/package.json`)) : {};
  const { exports } = manifest;
  if (!exports)
    return findFile(`${root}/${subpath === "." ? (manifest.module ?? manifest.main ?? "index.js") : subpath}`);
  const hasSubpaths = Object.keys(exports)[0]?.startsWith(".") && typeof exports !== "string";
  return findMapped(root, hasSubpaths ? exports : { ".": exports }, subpath);
}

function findMapped(root, map, subpath) {
  for (const [pattern, target] of Object.entries(map)) {
    const [before, after] = pattern.split("*");
    const fits = after === undefined ? subpath === pattern : subpath.startsWith(before) && subpath.endsWith(after);
    const path =
      fits && targetOf(target)?.replace("*", subpath.slice(before.length, subpath.length - (after?.length ?? 0)));
    if (path) return findFile(`${root}/${path}`);
  }
}

function findPackage(specifier, directory) {
  const [name] = specifier.match(/^(@[^/]*\/)?[^/]*/);
  for (; ; directory = directoryOf(directory)) {
    const root = `${directory}/node_modules/${name}`;
    if (load("fs").fs.existsSync(root)) return findInPackage(root, `.${specifier.slice(name.length)}`);
    if (directory.length <= 1) return undefined;
  }
}

// By the "imports" of the nearest package.json.
function findImport(specifier, directory) {
  while (!isFile(`${directory}/package.json`)) {
    if (directory.length <= 1) return undefined;
    directory = directoryOf(directory);
  }
  return findMapped(directory, JSON.parse(readText(`${directory}/package.json`)).imports ?? {}, specifier);
}

function resolve(specifier, referrer) {
  if (referrer === null) return specifier;
  if (builtin(specifier)) return `node:${specifier.replace(/^node:/, "")}`;
  if (specifier.startsWith("file:")) specifier = decodeURIComponent(new (load("url").URL)(specifier).pathname);
  const directory = directoryOf(referrer);
  let found;
  if (specifier.startsWith("/")) found = findFile(specifier);
  else if (/^\.\.?(\/|$)/.test(specifier)) found = findFile(`${directory}/${specifier}`);
  else if (specifier.startsWith("#")) found = findImport(specifier, directory);
  else if (!specifier.includes(":")) found = findPackage(specifier, directory);
  if (found) return found;
  const advice = /^[./]/.test(specifier)
    ? ""
    : `; an isolate has files, ES modules in node_modules, and node:${Object.keys(BUILTINS).join(", node:")}. ` +
      "For the rest of Node.js use --isolation container, gvisor or microvm";
  throw Object.assign(new Error(`cannot find the module '${specifier}' from ${referrer}${advice}`), {
    code: "ERR_MODULE_NOT_FOUND",
  });
}

function source(name) {
  if (name === EVAL) return evaluated;
  if (name.startsWith("node:")) {
    const names = Object.keys(builtin(name)).join(", ");
    return `const all = import.meta.builtin; export default all; export const { ${names} } = all;`;
  }
  const text = readText(name).replace(/^\uFEFF/, "");
  if (name.endsWith(".json")) return `export default JSON.parse(${JSON.stringify(text)});`;
  return /\.m?ts$/.test(name) ? load("typescript").compile(name, text) : text;
}

function describe(name, meta) {
  if (name.startsWith("node:")) return void (meta.builtin = builtin(name));
  const dirname = directoryOf(name) || "/";
  const filename = name === EVAL ? `${dirname}/${EVAL}` : name;
  const url = `file://${encodeURI(filename).replace(/[?#]/g, encodeURIComponent)}`;
  Object.assign(meta, { url, filename, dirname, main: name === entry });
}

async function importLater(specifier, referrer) {
  await undefined;
  return native.importModule(specifier, referrer ?? EVAL);
}

const runFile = (name) => native.importModule((entry = name), null);

function evaluate(code) {
  evaluated = code;
  return runFile(EVAL);
}

return { hooks: { resolve, source, describe, importLater }, builtin, runFile, evaluate };
