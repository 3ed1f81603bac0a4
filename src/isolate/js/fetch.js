// fetch, with Headers, Request and Response. A body is read whole, or piece by piece as it comes.
"use strict";

const { watch } = load("core");
const { bytesOf } = load("process");
const { TextDecoder, concatenate, toText } = load("encoding");
const { URL, URLSearchParams, addIteration } = load("url");
const MAX_REDIRECTS = 20;
const TOKEN = /^[\w!#$%&'*+.^`|~-]+$/;

class Headers {
  #values = new Map();

  constructor(init = []) {
    for (const [name, value] of init[Symbol.iterator] ? init : Object.entries(init)) this.append(name, value);
  }
  append(name, value) {
    [name, value] = [String(name).toLowerCase(), String(value).trim()];
    if (!TOKEN.test(name) || /[\0\r\n]/.test(value))
      throw new TypeError(`${JSON.stringify(name)} is not a valid header`);
    this.#values.set(name, [...(this.#values.get(name) ?? []), value]);
  }
  set(name, value) {
    this.delete(name);
    this.append(name, value);
  }
  get(name) {
    return this.#values.get(String(name).toLowerCase())?.join(", ") ?? null;
  }
  getSetCookie() {
    return [...(this.#values.get("set-cookie") ?? [])];
  }
  has(name) {
    return this.get(name) !== null;
  }
  delete(name) {
    this.#values.delete(String(name).toLowerCase());
  }
  [Symbol.iterator]() {
    return [...this.#values.keys()]
      .sort()
      .map((name) => [name, this.get(name)])
      .values();
  }
}
addIteration(Headers);

let wholeBodyOf;
let forkBodyOf;

class Message {
  bodyUsed = false;
  #source; // null, bytes, or what gives them piece by piece

  static {
    wholeBodyOf = (message) => (message.#source === null ? null : message.bytes());
    // Then neither is read piece by piece.
    forkBodyOf = (message) => {
      const source = message.#source;
      if (message.bodyUsed) throw new TypeError("the body has been read already");
      if (source === null || source instanceof Uint8Array) return source;
      let all;
      message.#source = {
        async *[Symbol.asyncIterator]() {
          all ??= Array.fromAsync(source);
          yield* await all;
        },
      };
      return message.#source;
    };
  }

  constructor(body, headers) {
    this.headers = new Headers(headers);
    const isForm = body instanceof URLSearchParams;
    const isBinary = ArrayBuffer.isView(body) || body instanceof ArrayBuffer;
    if (body === null || body[Symbol.asyncIterator]) {
      this.#source = body;
      return;
    }
    this.#source = bytesOf(isBinary ? body : String(body)).slice();
    if (isBinary || this.headers.has("content-type")) return;
    this.headers.set("content-type", `${isForm ? "application/x-www-form-urlencoded" : "text/plain"};charset=UTF-8`);
  }
  async *#pieces() {
    if (this.bodyUsed) throw new TypeError("the body has been read already");
    this.bodyUsed = this.#source !== null;
    if (this.#source instanceof Uint8Array) yield this.#source;
    else for await (const piece of this.#source ?? []) yield bytesOf(piece);
  }
  get body() {
    if (this.#source === null) return null;
    const pieces = this.#pieces();
    // One that has not begun would not pass its end on.
    const cancel = async () => {
      this.bodyUsed = true;
      this.#source.cancel?.();
      await pieces.return();
    };
    return Object.assign(pieces, {
      cancel,
      getReader: () => ({ read: () => pieces.next(), cancel, releaseLock() {} }),
    });
  }
  async bytes() {
    return concatenate(await Array.fromAsync(this.#pieces()));
  }
  async arrayBuffer() {
    return (await this.bytes()).buffer;
  }
  async text() {
    return new TextDecoder().decode(await this.bytes());
  }
  async json() {
    return JSON.parse(await this.text());
  }
}

class Request extends Message {
  constructor(input, init = {}) {
    const base = input instanceof Request ? input : { url: new URL(input).href };
    super(init.body ?? base.body ?? null, init.headers ?? base.headers);
    this.url = base.url;
    this.method = String(init.method ?? base.method ?? "GET").toUpperCase();
    this.redirect = init.redirect ?? base.redirect ?? "follow";
    this.signal = init.signal ?? base.signal;
    if (!TOKEN.test(this.method)) throw new TypeError(`${JSON.stringify(this.method)} is not a method`);
    if (this.body !== null && ["GET", "HEAD"].includes(this.method))
      throw new TypeError(`${this.method} takes no body`);
  }
  clone() {
    return new Request(this.url, { ...this, body: forkBodyOf(this) });
  }
}

class Response extends Message {
  url = "";
  redirected = false;

  static json(value, init = {}) {
    const headers = new Headers(init.headers);
    if (!headers.has("content-type")) headers.set("content-type", "application/json");
    return new Response(JSON.stringify(value), { ...init, headers });
  }
  constructor(body = null, { status = 200, statusText = "", headers } = {}) {
    super(body, headers);
    Object.assign(this, { status, statusText, ok: status >= 200 && status < 300 });
  }
  clone() {
    return Object.assign(new Response(forkBodyOf(this), this), { url: this.url, redirected: this.redirected });
  }
}

// One request and its response, whose body comes as it is read.
async function exchange({ method, url, headers, signal }, body) {
  // To libcurl, a name with a bare colon removes its own header, and one with a semicolon is an empty header.
  const lines = [...headers]
    .filter(([name]) => name !== "content-length")
    .map(([name, value]) => (value ? `${name}: ${value}` : `${name};`));
  for (const name of ["content-type", "expect"]) if (!headers.has(name)) lines.push(`${name}:`);
  if (!headers.has("user-agent")) lines.push("user-agent: cubby-isolate");
  signal?.throwIfAborted();
  const id = native.startTransfer(
    method,
    url,
    lines.join("\n"),
    body ?? (["POST", "PUT", "PATCH"].includes(method) ? new Uint8Array() : null),
  );
  const drop = () => native.dropTransfer(id);
  const next = () =>
    watch(() => {
      if (signal?.aborted) drop();
      signal?.throwIfAborted();
      return native.takeNews(id);
    });
  const failure = (problem) => new TypeError(`cannot fetch ${url}: ${problem || "there was no response"}`);

  let [head, piece, isOver, problem] = await next();
  if (head.length === 0) throw failure(problem);
  async function* pieces() {
    try {
      for (; ; [, piece, isOver, problem] = await next()) {
        if (piece.length > 0) yield piece;
        if (problem) throw failure(problem);
        if (isOver) return;
      }
    } finally {
      drop();
    }
  }
  const [first, ...fields] = toText(head, "latin1").trim().split(/\r?\n/);
  const [, status, statusText] = first.match(/^\S+ (\d+) ?(.*)/);
  const pairs = fields.map((field) => field.match(/^([^:]*):?(.*)/s).slice(1)).filter(([name]) => TOKEN.test(name));
  return [
    Object.assign(
      new Response(Object.assign(pieces(), { cancel: drop }), { status: +status, statusText, headers: pairs }),
      { url },
    ),
    drop,
  ];
}

async function fetch(input, init) {
  const request = new Request(input, init);
  let body = await wholeBodyOf(request);
  for (let redirects = 0; ; redirects++) {
    if (!/^https?:/.test(request.url))
      throw new TypeError(`cannot fetch ${request.url}: only http and https URLs can be`);
    const [response, drop] = await exchange(request, body);
    const location = [301, 302, 303, 307, 308].includes(response.status) && response.headers.get("location");
    if (!location || request.redirect === "manual") return Object.assign(response, { redirected: redirects > 0 });
    drop();
    if (request.redirect === "error" || redirects === MAX_REDIRECTS)
      throw new TypeError(`cannot fetch ${request.url}: it redirects`);
    if (response.status === 303 ? request.method !== "HEAD" : response.status < 303 && request.method === "POST") {
      [request.method, body] = ["GET", null];
      request.headers.delete("content-type");
    }
    const target = new URL(location, request.url);
    if (target.origin !== new URL(request.url).origin)
      ["authorization", "cookie", "host"].forEach((name) => request.headers.delete(name));
    request.url = target.href;
  }
}

return { fetch, Headers, Request, Response };
