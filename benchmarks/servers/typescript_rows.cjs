// The TypeScript SDK on Express, with a tool that returns 50 rows. It waits 5 ms for them, or, given the folder of
// PostgreSQL's socket, gets them through a pool of four connections with a query of 40 ms.
const { randomUUID } = require("node:crypto");
const { setTimeout: sleep } = require("node:timers/promises");
const express = require("express");
const { McpServer } = require("@modelcontextprotocol/sdk/server/mcp.js");
const { StreamableHTTPServerTransport } = require("@modelcontextprotocol/sdk/server/streamableHttp.js");

const QUERY = "select id, 'row ' || id as name from pg_sleep(0.04), generate_series(0, 49) as id";
const host = process.argv[2];
const pool = host && new (require("pg").Pool)({ host, user: "benchmark", database: "postgres", max: 4 });
const sessions = new Map();

async function rows() {
  if (pool) return (await pool.query(QUERY)).rows;
  await sleep(5);
  return Array.from({ length: 50 }, (_, id) => ({ id, name: `row ${id}` }));
}

async function newSession() {
  const server = new McpServer({ name: "rows", version: "1" });
  server.registerTool("rows", {}, async () => ({ content: [{ type: "text", text: JSON.stringify(await rows()) }] }));
  const transport = new StreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    onsessioninitialized: (id) => sessions.set(id, transport),
    onsessionclosed: (id) => sessions.delete(id),
  });
  await server.connect(transport);
  return transport;
}

const listener = express()
  .use(express.json())
  .all("/mcp", async (request, response) => {
    const transport = sessions.get(request.headers["mcp-session-id"]) ?? (await newSession());
    await transport.handleRequest(request, response, request.body);
  })
  .listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${listener.address().port}/mcp`));
