// A session's tools for Vercel's AI SDK. It needs the package ai.

import { jsonSchema, type JSONSchema7, type Tool } from "ai";
import type { Session, ToolsOptions } from "./session.ts";
import type { Result } from "./types.ts";

/** A result as plain data, which the AI SDK may store or send to a browser. */
export type ToolOutput = Omit<Result, "unwrap">;

/** Returns the available tools, for the option `tools` of generateText, streamText or an agent. */
export async function tools(
  session: Session,
  options: Omit<ToolsOptions, "vendorTools"> = {},
): Promise<Record<string, Tool<object, ToolOutput>>> {
  // This format's schemas suit every vendor.
  const definitions = await session.tools<{ name: string; description: string; input_schema: JSONSchema7 }>("anthropic", {
    ...options,
    vendorTools: undefined,
  });
  return Object.fromEntries(
    definitions.map(({ name, description, input_schema }) => {
      const tool: Tool<object, ToolOutput> = {
        description,
        inputSchema: jsonSchema(input_schema),
        execute: async (input, { abortSignal }) => ({ ...(await session.call(name, input, { signal: abortSignal })) }),
        toModelOutput: ({ output }) => shown(output),
      };
      return [name, tool];
    }),
  );
}

function shown({ ok, text, content }: ToolOutput): ReturnType<NonNullable<Tool["toModelOutput"]>> {
  if (!ok) return { type: "error-text", value: text };
  const images = content.flatMap(({ type, data, mimeType }) =>
    type === "image" && data && mimeType ? [{ type: "file", mediaType: mimeType, data: { type: "data", data } } as const] : [],
  );
  const value = text || "done";
  return images.length ? { type: "content", value: [{ type: "text", text: value }, ...images] } : { type: "text", value };
}
