// `console`, and how it shows a value.
"use strict";

const { process } = load("process");
const MAX_DEPTH = 4;
const MAX_ITEMS = 100;
const WIDTH = 76;

const quoted = (text) => `'${JSON.stringify(text).slice(1, -1).replaceAll('\\"', '"').replaceAll("'", "\\'")}'`;

function showPrimitive(value) {
  if (typeof value === "string") return quoted(value);
  if (typeof value === "bigint") return `${value}n`;
  return Object.is(value, -0) ? "-0" : String(value);
}

// What stands before its members, and the members that are no properties.
function contentsOf(value, show) {
  const name = Object.getPrototypeOf(value)?.constructor?.name ?? "[Object: null prototype]";
  const some = (size, items, showItem) => {
    const shown = [...items.take(MAX_ITEMS).map((item) => showItem(item))];
    return size > MAX_ITEMS ? [...shown, `... ${size - MAX_ITEMS} more items`] : shown;
  };
  if (Array.isArray(value) || (ArrayBuffer.isView(value) && !(value instanceof DataView))) {
    const title = name === "Array" ? "" : `${name}(${value.length})`;
    return { title, items: some(value.length, value.values(), show), isList: true };
  }
  const pair = ([key, item]) => `${show(key)} => ${show(item)}`;
  if (value instanceof Map) return { title: `${name}(${value.size})`, items: some(value.size, value.entries(), pair) };
  if (value instanceof Set) return { title: `${name}(${value.size})`, items: some(value.size, value.values(), show) };
  if (value instanceof Promise) {
    const [state, result] = native.promiseState(value) ?? [0];
    return { title: name, items: [state === 0 ? "<pending>" : (state === 2 ? "<rejected> " : "") + show(result)] };
  }
  const alone = (title, items = []) => ({ title, items, standsAlone: true });
  if (value instanceof Error)
    return alone(value.stack || String(value), "cause" in value ? [`cause: ${show(value.cause)}`] : []);
  if (value instanceof Date) return alone(Number.isNaN(+value) ? "Invalid Date" : value.toISOString());
  if (value instanceof RegExp) return alone(String(value));
  if (typeof value === "function") return alone(value.name ? `[Function: ${value.name}]` : "[Function (anonymous)]");
  const described = value[Symbol.for("cubby.describe")]?.();
  return { title: name === "Object" ? "" : name, items: described === undefined ? [] : [show(described)] };
}

function inspect(value, ancestors = []) {
  if (Object(value) !== value) return showPrimitive(value);
  if (ancestors.includes(value)) return "[Circular]";
  if (ancestors.length > MAX_DEPTH) return Array.isArray(value) ? "[Array]" : "[Object]";
  const show = (member) => inspect(member, [...ancestors, value]);
  const { title, items, isList, standsAlone } = contentsOf(value, show);
  for (const key of isList ? [] : Reflect.ownKeys(value)) {
    const property = Object.getOwnPropertyDescriptor(value, key);
    if (!property?.enumerable) continue;
    const label = typeof key === "symbol" || /^[A-Za-z_$][\w$]*$/.test(key) ? String(key) : quoted(key);
    items.push(`${label}: ${"value" in property ? show(property.value) : "[Getter]"}`);
  }
  if (standsAlone && items.length === 0) return title;
  const [open, close] = isList ? "[]" : "{}";
  const start = title ? `${title} ${open}` : open;
  const line = items.join(", ");
  if (items.length === 0) return start + close;
  if (line.length <= WIDTH - 2 * ancestors.length && !line.includes("\n")) return `${start} ${line} ${close}`;
  return `${start}\n  ${items.join(",\n").replaceAll("\n", "\n  ")}\n${close}`;
}

function format(...values) {
  const plain = (value) => (typeof value === "string" ? value : inspect(value));
  if (typeof values[0] === "string" && values.length > 1) {
    const whole = (value) => (typeof value === "bigint" ? inspect(value) : parseInt(value));
    const forms = {
      s: plain,
      d: Number,
      i: whole,
      f: parseFloat,
      j: JSON.stringify,
      o: inspect,
      O: inspect,
      c: () => "",
    };
    const rest = values.splice(1);
    const fill = (all, letter) => (letter === "%" ? "%" : rest.length > 0 ? forms[letter](rest.shift()) : all);
    values = [values[0].replace(/%([sdifjoOc%])/g, fill), ...rest];
  }
  return values.map(plain).join(" ");
}

let indent = "";
const counts = new Map();
const starts = new Map();
const printer =
  (stream) =>
  (...values) => {
    const text = format(...values);
    process[stream].write(`${indent ? text.replace(/^/gm, indent) : text}\n`);
  };
const [log, error] = [printer("stdout"), printer("stderr")];

const console = {
  log,
  info: log,
  debug: log,
  table: log,
  error,
  warn: error,
  dir: (value) => log(inspect(value)),
  trace: (...values) => error(new Error(format(...values)).stack.replace("Error", "Trace")),
  assert: (holds, ...values) =>
    holds || error("Assertion failed" + (values.length > 0 ? `: ${format(...values)}` : "")),
  count: (label = "default") => log(`${label}: ${counts.set(label, (counts.get(label) ?? 0) + 1).get(label)}`),
  time: (label = "default") => void starts.set(label, native.now()),
  timeEnd: (label = "default") => log(`${label}: ${(native.now() - starts.get(label)).toFixed(3)}ms`),
  group(...values) {
    if (values.length > 0) log(...values);
    indent += "  ";
  },
  groupEnd: () => void (indent = indent.slice(2)),
};

function reset() {
  indent = "";
  counts.clear();
  starts.clear();
}

return { console, inspect, reset };
