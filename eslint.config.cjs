// CommonJS, so that NODE_PATH can say where scripts/lint has installed these.
const { configs } = require("@eslint/js");
const globals = require("globals");

module.exports = [
  configs.recommended,
  { ignores: ["src/isolate/**"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
  {
    // Each is the body of a function of `native` and `load`.
    files: ["src/isolate/js/*.js"],
    languageOptions: {
      sourceType: "commonjs",
      globals: { native: "readonly", load: "writable", WebAssembly: "readonly" },
    },
  },
];
