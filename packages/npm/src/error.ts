/** evenkeel refused a config, or could not go on. The message names the cause. */
export class EvenkeelError extends Error {
  override name = "EvenkeelError";
}
