export { AgentClient, type ClientOptions, type ThreadQuery } from "./client.js";
export type { Attachment } from "./composer.js";
export { AgentError, type ErrorKind } from "./errors.js";
export { type Call, callsOf, describeEnding, endingOf, filesOf, textOf } from "./messages.js";
export { type SendOptions, Thread, type ThreadState } from "./thread.js";
export { type ThreadFilter, ThreadList, type ThreadListState } from "./thread-list.js";
export type * from "./types.js";
