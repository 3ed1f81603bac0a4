// Between text and bytes.
"use strict";

const { bytesOf } = load("process");
const BASE64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

function toLatin1(bytes) {
  let text = "";
  for (let at = 0; at < bytes.length; at += 8192) text += String.fromCharCode(...bytes.subarray(at, at + 8192));
  return text;
}

function invalid(name) {
  return new (load("abort").DOMException)(`${name} was given a character that it cannot take`, "InvalidCharacterError");
}

function btoa(data) {
  if (/[^\0-\xff]/.test((data = String(data)))) throw invalid("btoa");
  const digits = new Uint8Array(Math.ceil(data.length / 3) * 4).fill("=".charCodeAt(0));
  for (let at = 0, out = 0; at < data.length; at += 3) {
    const group = (data.charCodeAt(at) << 16) | (data.charCodeAt(at + 1) << 8) | data.charCodeAt(at + 2);
    for (let digit = 0; digit < 4 && at + digit <= data.length; digit++) {
      digits[out++] = BASE64.charCodeAt((group >> (18 - 6 * digit)) & 63);
    }
  }
  return toLatin1(digits);
}

function atob(data) {
  data = String(data).replace(/[\t\n\f\r ]/g, "");
  if (data.length % 4 === 0) data = data.replace(/==?$/, "");
  if (data.length % 4 === 1 || /[^A-Za-z0-9+/]/.test(data)) throw invalid("atob");
  const bytes = new Uint8Array(Math.floor((data.length * 3) / 4));
  for (let at = 0, out = 0, bits = 0, held = 0; at < data.length; at++) {
    held = (held << 6) | BASE64.indexOf(data[at]);
    if ((bits += 6) >= 8) bytes[out++] = held >> (bits -= 8);
  }
  return toLatin1(bytes);
}

const fromLatin1 = (text) => Uint8Array.from(text, (letter) => letter.charCodeAt(0));
// Each is [to text, to bytes].
const ENCODINGS = {
  __proto__: null,
  utf8: [(bytes) => native.decode(bytes), bytesOf],
  latin1: [toLatin1, fromLatin1],
  base64: [(bytes) => btoa(toLatin1(bytes)), (text) => fromLatin1(atob(text))],
  hex: [
    (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join(""),
    (text) => Uint8Array.from(text.match(/../g) ?? [], (pair) => parseInt(pair, 16)),
  ],
};

function encodingOf(name) {
  const found = ENCODINGS[name.toLowerCase().replace("-", "")];
  if (found === undefined)
    throw new RangeError(`the encoding '${name}' is not one of ${Object.keys(ENCODINGS).join(", ")}`);
  return found;
}

class TextEncoder {
  encoding = "utf-8";
  encode(text = "") {
    return native.encode(String(text));
  }
  encodeInto(text, target) {
    const bytes = this.encode(text);
    const written = wholeLength(bytes.subarray(0, target.length));
    target.set(bytes.subarray(0, written));
    return { read: native.decode(bytes.subarray(0, written)).length, written };
  }
}

// Of the part that does not end in the middle of a character.
function wholeLength(bytes) {
  for (let back = 1; back <= Math.min(3, bytes.length); back++) {
    const byte = bytes[bytes.length - back];
    if ((byte & 0xc0) !== 0x80) return Math.clz32(~byte << 24) > back ? bytes.length - back : bytes.length;
  }
  return bytes.length;
}

class TextDecoder {
  encoding = "utf-8";
  #held = new Uint8Array();
  #hasBegun = false;

  constructor(name = "utf-8", { fatal = false, ignoreBOM = false } = {}) {
    if (!/^utf-?8$/i.test(name)) throw new RangeError(`only UTF-8 can be decoded, not '${name}'`);
    Object.assign(this, { fatal, ignoreBOM });
  }

  decode(data = "", { stream = false } = {}) {
    const all = this.#held.length > 0 ? concatenate([this.#held, bytesOf(data)]) : bytesOf(data);
    const bytes = stream ? all.subarray(0, wholeLength(all)) : all;
    this.#held = all.slice(bytes.length);
    if (this.fatal && !native.isUtf8(bytes)) throw new TypeError("the data is not UTF-8");
    const text = native.decode(bytes);
    const dropsMark = !this.#hasBegun && !this.ignoreBOM && text.startsWith("\uFEFF");
    this.#hasBegun = stream && (this.#hasBegun || text !== "");
    return dropsMark ? text.slice(1) : text;
  }
}

function concatenate(parts) {
  const whole = new Uint8Array(parts.reduce((size, part) => size + part.length, 0));
  parts.reduce((at, part) => (whole.set(part, at), at + part.length), 0);
  return whole;
}

return {
  TextEncoder,
  TextDecoder,
  atob,
  btoa,
  concatenate,
  toText: (bytes, name) => encodingOf(name)[0](bytes),
  toBytes: (text, name) => encodingOf(name)[1](text),
};
