// The globals, and the loop that runs a command. It returns the hooks that C++ calls.
"use strict";

const loaded = { __proto__: null };
load = (name) => (loaded[name] ??= native.compileBuiltin(name)(native, load));

// A script may replace any of them.
function provide(builtin, ...names) {
  for (const name of names) {
    const set = (value) => Object.defineProperty(globalThis, name, { value, writable: true, configurable: true });
    Object.defineProperty(globalThis, name, { get: () => load(builtin)[name], set, configurable: true });
  }
}

// All that ends with a command.
let state;

function exit(code, isRangeError = false) {
  native.exit(code & 255, isRangeError);
  // V8 notices at the next turn of a loop.
  for (;;);
}

const NODE_ONLY =
  /^(require|module|exports|Buffer|__dirname|__filename) is not defined|export named 'default'|^(fs|process)\.\w+ is not a function/;

function crash(error) {
  try {
    const text = load("console")
      .inspect(error)
      .replace(/\n +at .*cubby:\w+:\d+:\d+\)?(?=\n|$| \{)/g, "");
    load("process").write(2, `Uncaught ${load("typescript").withSourcePlaces(text)}\n`);
    if (NODE_ONLY.test(error.message)) {
      load("process").write(
        2,
        `cubby: if that is CommonJS or needs Node.js, use --isolation container, gvisor or microvm\n`,
      );
    }
  } catch {
    // Its exit code says enough.
  }
  exit(1, error instanceof RangeError);
}

function addTimer(callback, delay, args, repeats) {
  if (typeof callback !== "function") throw new TypeError("the callback must be a function");
  const timer = { id: ++addTimer.last, callback, args, repeats, delay: delay >= 0 && delay < 2 ** 31 ? +delay : 0 };
  state.timers.set(timer.id, timer);
  return schedule(timer);
}
addTimer.last = 0;

// The queue is sorted, with the next one last.
function schedule(timer) {
  timer.due = native.now() + timer.delay;
  let [low, high] = [0, state.queue.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (state.queue[middle].due > timer.due) low = middle + 1;
    else high = middle;
  }
  state.queue.splice(low, 0, timer);
  return timer.id;
}

function turn() {
  const { timers, queue, watchers, rejections, main } = state;
  for (const promise of rejections) crash(native.promiseState(promise)[1]);
  while (queue.length > 0 && !timers.has(queue.at(-1).id)) queue.pop();
  const timer = queue.at(-1);
  if (watchers.size === 0 && timers.values().every((pending) => pending.isBackground)) {
    if (native.promiseState(main)[0] !== 0) exit(load("process").process.exitCode ?? 0);
    load("process").write(2, "cubby: the module awaits a promise that nothing is left to settle\n");
    exit(13);
  }
  let hasNews = false;
  for (const watcher of watchers) hasNews = (watcher.poll() && watchers.delete(watcher)) || hasNews;
  if (hasNews) return;
  const wait = timer === undefined ? -1 : Math.max(Math.ceil(timer.due - native.now()), 0);
  if (wait !== 0 || watchers.size > 0)
    native.idle(
      wait,
      [...watchers].some((watcher) => watcher.wantsInput),
    );
  if (wait !== 0) return;
  queue.pop();
  if (timer.repeats) schedule(timer);
  else timers.delete(timer.id);
  timer.callback.apply(undefined, timer.args);
}

const clearTimer = (id) => void state.timers.delete(id);
const origin = native.now();
loaded.core = {
  exit,
  // Calls `attempt` at each turn until it gives something, which the promise then has.
  watch: (attempt, wantsInput = false) =>
    new Promise((resolve, reject) => {
      const poll = () => {
        try {
          const result = attempt();
          if (result === undefined) return false;
          resolve(result);
        } catch (error) {
          reject(error);
        }
        return true;
      };
      if (!poll()) state.watchers.add({ poll, wantsInput });
    }),
  // A timer that does not keep the command from ending.
  inBackground: (callback, delay) => void (state.timers.get(addTimer(callback, delay, [], false)).isBackground = true),
  self: globalThis,
  setTimeout: (callback, delay, ...args) => addTimer(callback, delay, args, false),
  setInterval: (callback, delay, ...args) => addTimer(callback, Math.max(delay, 1), args, true),
  setImmediate: (callback, ...args) => addTimer(callback, 0, args, false),
  clearTimeout: clearTimer,
  clearInterval: clearTimer,
  clearImmediate: clearTimer,
  queueMicrotask: (callback) => void Promise.resolve().then(() => callback()),
  structuredClone: (value) => native.clone(value),
  performance: { now: () => native.now() - origin, timeOrigin: Date.now() },
};

provide("core", ...Object.keys(loaded.core).slice(3));
provide("abort", "AbortController", "AbortSignal", "DOMException");
provide("console", "console");
provide("crypto", "crypto");
provide("encoding", "TextEncoder", "TextDecoder", "atob", "btoa");
provide("fetch", "fetch", "Headers", "Request", "Response");
provide("process", "process");
provide("url", "URL", "URLSearchParams");
// Nearly every command needs these, and a blank has the time.
for (const name of ["commands", "console", "modules", "process"]) load(name);

const orCrash =
  (work) =>
  (...args) => {
    try {
      work(...args);
    } catch (error) {
      crash(error);
    }
  };

return {
  __proto__: null,
  ...load("modules").hooks,
  begin: orCrash((argv, env) => {
    state = { timers: new Map(), queue: [], watchers: new Set(), rejections: new Set() };
    load("console").reset();
    state.main = load("commands").start(argv, env);
  }),
  turn: orCrash(turn),
  track: (promise, isUnhandled) => (isUnhandled ? state.rejections.add(promise) : state.rejections.delete(promise)),
};
