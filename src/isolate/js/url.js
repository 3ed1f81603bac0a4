// URL and URLSearchParams. The parser is Ada.
"use strict";

// In the order of the native's.
const PARTS = [
  "href",
  "protocol",
  "username",
  "password",
  "host",
  "hostname",
  "port",
  "pathname",
  "search",
  "hash",
  "origin",
];
const onChange = new WeakMap();

const encode = (text) =>
  encodeURIComponent(text.toWellFormed())
    .replace(/[!'()~]/g, (letter) => `%${letter.charCodeAt(0).toString(16).toUpperCase()}`)
    .replaceAll("%20", "+");
const decode = (text) =>
  text
    .replaceAll("+", " ")
    .replace(/(%[\da-f]{2})+/gi, (run) => native.decode(load("encoding").toBytes(run.replaceAll("%", ""), "hex")));

function parseQuery(text) {
  const fields = text.replace(/^\?/, "").split("&").filter(Boolean);
  return fields.map((field) =>
    field
      .match(/^([^=]*)=?(.*)$/s)
      .slice(1)
      .map(decode),
  );
}

let reread;

class URLSearchParams {
  #pairs;

  static {
    reread = (parameters, text) => (parameters.#pairs = parseQuery(text));
  }

  constructor(init = "") {
    if (typeof init !== "object") this.#pairs = parseQuery(String(init));
    else this.#pairs = Array.from(init[Symbol.iterator] ? init : Object.entries(init), (pair) => [...pair].map(String));
  }
  #replace(pairs) {
    this.#pairs = pairs;
    onChange.get(this)?.(String(this));
  }
  get size() {
    return this.#pairs.length;
  }
  getAll(name) {
    return this.#pairs.filter(([key]) => key === String(name)).map(([, value]) => value);
  }
  get(name) {
    return this.getAll(name)[0] ?? null;
  }
  has(name) {
    return this.get(name) !== null;
  }
  append(name, value) {
    this.#replace([...this.#pairs, [String(name), String(value)]]);
  }
  delete(name) {
    this.#replace(this.#pairs.filter(([key]) => key !== String(name)));
  }
  set(name, value) {
    const first = this.#pairs.findIndex(([key]) => key === String(name));
    this.delete(name);
    this.#replace(this.#pairs.toSpliced(first < 0 ? this.size : first, 0, [String(name), String(value)]));
  }
  sort() {
    this.#replace(this.#pairs.toSorted(([one], [other]) => (one > other) - (one < other)));
  }
  toString() {
    return this.#pairs.map((pair) => pair.map(encode).join("=")).join("&");
  }
  [Symbol.iterator]() {
    return this.#pairs.map((pair) => [...pair]).values();
  }
}

// Gives a class whose instances iterate over [name, value] the usual ways to do that.
function addIteration(type) {
  Object.assign(type.prototype, {
    entries: type.prototype[Symbol.iterator],
    keys() {
      return this.entries().map(([name]) => name);
    },
    values() {
      return this.entries().map(([, value]) => value);
    },
    forEach(visit) {
      for (const [name, value] of this) visit(value, name, this);
    },
    [Symbol.for("cubby.describe")]() {
      return [...this];
    },
  });
}
addIteration(URLSearchParams);

class URL {
  #parts;
  #parameters;

  static {
    PARTS.forEach((name, at) => {
      Object.defineProperty(this.prototype, name, {
        get() {
          return this.#parts[at];
        },
        set(value) {
          this.#parts = native.parseUrl(this.href, "", at, String(value));
          if (this.#parameters) reread(this.#parameters, this.search);
        },
      });
    });
  }

  static canParse(text, base = "") {
    return native.parseUrl(String(text), String(base), -1) !== undefined;
  }
  constructor(text, base = "") {
    this.#parts = native.parseUrl(String(text), String(base), -1);
    if (this.#parts === undefined) throw new TypeError(`'${text}' is not a URL`);
  }
  get searchParams() {
    this.#parameters ??= new URLSearchParams(this.search);
    onChange.set(this.#parameters, (query) => (this.search = query));
    return this.#parameters;
  }
  toString() {
    return this.href;
  }
  toJSON() {
    return this.href;
  }
  [Symbol.for("cubby.describe")]() {
    return this.href;
  }
}

return { URL, URLSearchParams, addIteration };
