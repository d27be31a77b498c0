// E2B's packages, from where scripts/e2b.sh has installed them.
import { createRequire } from "node:module";

const require = createRequire(`${process.env.MITTEN_TEST_E2B}/`);

export const e2b = require("e2b");
export const interpreter = require("@e2b/code-interpreter");
