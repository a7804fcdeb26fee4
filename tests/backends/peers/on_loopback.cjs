// Preloaded into a Node server that would otherwise listen on every address.
const { Server } = require("node:net");
const listen = Server.prototype.listen;
Server.prototype.listen = function (port, done) {
  return listen.call(this, Number(port), "127.0.0.1", done);
};
