// node:path.
"use strict";

const isAbsolute = (path) => path.startsWith("/");

function normalize(path) {
  const names = [];
  for (const name of path.split("/")) {
    if (name === ".." && names.length > 0 && names.at(-1) !== "..") names.pop();
    else if (name !== "" && name !== "." && (name !== ".." || !isAbsolute(path))) names.push(name);
  }
  const normal = (isAbsolute(path) ? "/" : "") + names.join("/") || ".";
  return path.endsWith("/") && normal !== "/" ? `${normal}/` : normal;
}

const trimmed = (path) => path.replace(/(?<=.)\/+$/, "");
const join = (...paths) => normalize(paths.filter(Boolean).join("/"));

function resolve(...paths) {
  return trimmed(
    normalize(paths.reduce((base, path) => (isAbsolute(path) ? path : `${base}/${path}`), native.realPath("."))),
  );
}

function relative(from, to) {
  const [ours, theirs] = [from, to].map((path) => resolve(path).split("/").filter(Boolean));
  while (ours.length > 0 && ours[0] === theirs[0]) [ours, theirs].forEach((names) => names.shift());
  return [...ours.map(() => ".."), ...theirs].join("/");
}

function basename(path, ending = "") {
  const name = trimmed(path).split("/").at(-1);
  return name !== ending && name.endsWith(ending) ? name.slice(0, name.length - ending.length) : name;
}

function dirname(path) {
  const end = trimmed(path).lastIndexOf("/");
  return end < 0 ? "." : path.slice(0, end) || "/";
}

const extname = (path) => (basename(path) === ".." ? "" : (basename(path).match(/(?<=.)\.[^.]*$/)?.[0] ?? ""));

return { sep: "/", isAbsolute, normalize, join, resolve, relative, basename, dirname, extname };
