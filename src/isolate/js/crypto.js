// `crypto`: randomness and digests.
"use strict";

const { bytesOf } = load("process");

const crypto = {
  getRandomValues(array) {
    native.randomize(array);
    return array;
  },
  randomUUID() {
    const bytes = crypto.getRandomValues(new Uint8Array(16));
    bytes[6] = (bytes[6] & 0x0f) | 0x40;
    bytes[8] = (bytes[8] & 0x3f) | 0x80;
    return load("encoding")
      .toText(bytes, "hex")
      .replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
  },
  subtle: {
    digest: async (algorithm, data) =>
      native.digest((algorithm.name ?? algorithm).replace("-", ""), bytesOf(data)).buffer,
  },
};

return { crypto };
