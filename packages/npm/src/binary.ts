// Finds the binary, which is in a package of its own for each platform.

import { EvenkeelError } from "./error.js";

export function findBinary(): string {
  const name = `@evenkeel/${process.platform}-${process.arch}`;
  try {
    return require.resolve(`${name}/bin/evenkeel`);
  } catch (cause) {
    throw new EvenkeelError(
      `evenkeel's binary is in the package ${name}, which is not installed. Install it beside evenkeel, ` +
        "without --omit=optional. If you use a bundler, mark evenkeel as external.",
      { cause },
    );
  }
}
