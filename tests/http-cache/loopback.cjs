// Loaded into the suite's server, which would listen on every interface. It gets a free loopback
// port instead, and says which.
const { Server } = require('node:net')

const listen = Server.prototype.listen
Server.prototype.listen = function () {
  return listen.call(this, 0, '127.0.0.1', () => {
    console.error(`origin on http://127.0.0.1:${this.address().port}`)
  })
}
