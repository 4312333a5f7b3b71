import js from "@eslint/js";
import globals from "globals";

// Run from the repository's root, it also covers the status page.
const page = ["broker/src/http/page/*.js"];

export default [
  js.configs.recommended,
  { ignores: page, languageOptions: { globals: globals.node } },
  { files: page, languageOptions: { globals: globals.browser } },
];
