// The linter's packages are installed outside the module, where COUNTERSIGN_LINT points.
import { createRequire } from "node:module";

const installed = createRequire(`${process.env.COUNTERSIGN_LINT}/`);

export default [
  installed("@eslint/js").configs.recommended,
  {
    languageOptions: { globals: installed("globals").browser },
    linterOptions: { noInlineConfig: true },
    rules: {
      // One step to a line, and no step hidden in an expression.
      "no-sequences": ["error", { allowInParentheses: false }],
      "no-nested-ternary": "error",
      "no-cond-assign": ["error", "always"],
      "no-unused-expressions": "error",
      "no-multi-assign": "error",
      "no-return-assign": ["error", "always"],
      "no-plusplus": ["error", { allowForLoopAfterthoughts: true }],
      "no-void": "error",
      "no-else-return": ["error", { allowElseIf: false }],
      "one-var": ["error", "never"],
      "no-var": "error",
      "prefer-const": "error",
      eqeqeq: ["error", "always", { null: "ignore" }],
      "max-depth": ["error", 3],
      "max-lines-per-function": ["error", 60],

      // Text from a model or a row never becomes code.
      "no-eval": "error",
      "no-implied-eval": "error",
      "no-new-func": "error",
    },
  },
];
