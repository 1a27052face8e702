-- Sends the requests in a file in a loop, and ends with a line of totals in JSON.
local requests, sent = {}, 0

function init(args)
  local file = assert(io.open(args[1], "rb"))
  for text in file:read("*a"):gmatch(".-\r\n\r\n") do
    requests[#requests + 1] = text
  end
  file:close()
end

function request()
  sent = sent % #requests + 1
  return requests[sent]
end

function done(summary)
  local errors = summary.errors
  io.write(string.format(
    '{"answered": %d, "bytes": %d, "error_statuses": %d, "broken": %d}\n',
    summary.requests, summary.bytes, errors.status,
    errors.connect + errors.read + errors.write + errors.timeout))
end
