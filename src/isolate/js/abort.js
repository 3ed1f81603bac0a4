// Signals that stop a transfer.
"use strict";

class DOMException extends Error {
  constructor(message = "", name = "Error") {
    super(message);
    this.name = name;
  }
}

let abort;

class AbortSignal {
  aborted = false;
  reason;
  #listeners = new Set();

  static {
    abort = (signal, reason = new DOMException("the operation was aborted", "AbortError")) => {
      if (signal.aborted) return signal;
      Object.assign(signal, { aborted: true, reason });
      for (const listener of [signal.onabort, ...signal.#listeners])
        listener?.call(signal, { type: "abort", target: signal });
      return signal;
    };
  }

  static abort(reason) {
    return abort(new AbortSignal(), reason);
  }
  static timeout(delay) {
    const signal = new AbortSignal();
    load("core").inBackground(() => abort(signal, new DOMException("the operation timed out", "TimeoutError")), delay);
    return signal;
  }
  throwIfAborted() {
    if (this.aborted) throw this.reason;
  }
  addEventListener(type, listener) {
    if (type === "abort") this.#listeners.add(listener);
  }
  removeEventListener(type, listener) {
    if (type === "abort") this.#listeners.delete(listener);
  }
}

class AbortController {
  signal = new AbortSignal();
  abort(reason) {
    abort(this.signal, reason);
  }
}

return { AbortController, AbortSignal, DOMException };
