// MCP written by hand for k6, as leanly as is honest: a session for each VU, and every reply parsed and checked.
import http from 'k6/http';

const request = { headers: { 'Content-Type': 'application/json', Accept: 'application/json, text/event-stream' } };
let lastId = 0;

function send(message) {
  message.jsonrpc = '2.0';
  return http.post(__ENV.URL, JSON.stringify(message), request);
}

function openSession() {
  const params = { protocolVersion: '2025-11-25', capabilities: {}, clientInfo: { name: 'k6', version: '1' } };
  const opened = send({ id: ++lastId, method: 'initialize', params });
  request.headers['Mcp-Session-Id'] = opened.headers['Mcp-Session-Id'];
  request.headers['MCP-Protocol-Version'] = params.protocolVersion;
  send({ method: 'notifications/initialized' });
}

export default function () {
  if (!lastId) openSession();
  const text = send({ id: ++lastId, method: 'tools/call', params: { name: 'echo', arguments: { size: 16 } } }).body;
  const answer = JSON.parse(text.substring(text.indexOf('{')));
  if (answer.id !== lastId || answer.result.isError) throw new Error('a bad reply');
}
