// From TypeScript to JavaScript, and from a place in the one back to the other. Types are dropped, not checked.
"use strict";

const DIGITS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
// V8 has no decorators yet, so they must be compiled away.
const compilerOptions = { target: "es2022", module: "esnext", moduleDetection: "force", sourceMap: true };
const mappings = new Map();
let typescript;

function compile(fileName, text) {
  if (typescript === undefined) {
    const module = { exports: {} };
    native.compileTypeScript()(module);
    typescript = module.exports;
  }
  const result = typescript.transpileModule(text, { fileName, compilerOptions, reportDiagnostics: true });
  for (const { file, start, messageText } of result.diagnostics) {
    const { line, character } = file?.getLineAndCharacterOfPosition(start) ?? { line: 0, character: 0 };
    const error = new SyntaxError(typescript.flattenDiagnosticMessageText(messageText, "\n"));
    error.stack = `${error}\n    at ${fileName}:${line + 1}:${character + 1}`;
    mappings.delete(fileName);
    throw error;
  }
  mappings.set(fileName, JSON.parse(result.sourceMapText).mappings);
  return result.outputText;
}

// Each has five bits to a digit, the lowest first, and its sign in the lowest bit.
function numbersOf(segment) {
  return segment.match(/[g-z0-9+/]*[A-Za-f]/g).map((digits) => {
    const bits = [...digits].reduceRight((sum, digit) => sum * 32 + (DIGITS.indexOf(digit) % 32), 0);
    return bits & 1 ? -(bits >> 1) : bits >> 1;
  });
}

function placeInSource(map, line, column) {
  let [sourceLine, sourceColumn] = [1, 1];
  for (const [index, segments] of map.split(";").slice(0, line).entries()) {
    let at = 1;
    for (const segment of segments.split(",").filter(Boolean)) {
      const [columns, , sourceLines = 0, sourceColumns = 0] = numbersOf(segment);
      at += columns;
      if (index === line - 1 && at > column) break;
      sourceLine += sourceLines;
      sourceColumn += sourceColumns;
    }
  }
  return `${sourceLine}:${sourceColumn}`;
}

const withSourcePlaces = (stack) =>
  stack.replace(/(?<=^ +at (?:.* \()?(?:async )?)(\/.*\.m?ts):(\d+):(\d+)/gm, (all, name, line, column) =>
    mappings.has(name) ? `${name}:${placeInSource(mappings.get(name), +line, +column)}` : all,
  );

return { compile, withSourcePlaces };
