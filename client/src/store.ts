import { type AgentError, asAgentError } from "./errors.js";

/** An immutable snapshot and its listeners, in the shape that React's `useSyncExternalStore` takes. */
export class Store<State extends { error: AgentError | undefined }> {
  #state: State;
  readonly #listeners = new Set<() => void>();

  constructor(state: State) {
    this.#state = state;
  }

  readonly getSnapshot = (): State => this.#state;

  readonly subscribe = (listener: () => void): (() => void) => {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  };

  readonly clearError = (): void => this.update({ error: undefined } as Partial<State>);

  protected update(changes: Partial<State>): void {
    this.#state = { ...this.#state, ...changes };
    for (const listener of this.#listeners) listener();
  }

  /** Does what a user asked for, and tells whether it worked. A failure becomes the `error` to show. */
  protected async attempt(action: () => Promise<unknown>): Promise<boolean> {
    this.clearError();
    try {
      await action();
      return true;
    } catch (thrown) {
      this.update({ error: asAgentError(thrown) } as Partial<State>);
      return false;
    }
  }
}
