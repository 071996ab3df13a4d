// A preload for `node -r`: whatever address a program asks to listen on, it gets loopback.
// With PRINT_URL_PATH set, the URL is the only line on standard output.
const net = require("node:net");

const listen = net.Server.prototype.listen;
const path = process.env.PRINT_URL_PATH;
if (path) console.log = console.error;

net.Server.prototype.listen = function (...given) {
  const port = path ? 0 : Number(typeof given[0] === "object" ? given[0].port : given[0]) || 0;
  if (path) this.once("listening", () => process.stdout.write(`http://127.0.0.1:${this.address().port}${path}\n`));
  // Naming a host makes binding asynchronous, and some callers read address() at once. A bound handle keeps it immediate.
  const handle = net._createServerHandle("127.0.0.1", port, 4);
  if (typeof handle === "number") throw new Error(`cannot bind 127.0.0.1:${port} (${handle})`);
  return listen.call(this, handle, ...given.filter((each) => typeof each === "function"));
};
