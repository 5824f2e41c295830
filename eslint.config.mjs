import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["**/target/"] },
  js.configs.recommended,
  { files: ["**/*.mjs"], languageOptions: { globals: globals.nodeBuiltin } },
  // The browser tests hold functions that run in the page.
  { files: ["crates/monitor/web/**/*.{js,mjs}"], languageOptions: { globals: globals.browser } },
];
