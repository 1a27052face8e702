// Keeps the page live. Every path is relative, so a proxy can serve it under a prefix.
import { showAdmission } from './admission.js'
import { handleForms } from './forms.js'
import { authorization, handleLiveRequests } from './live.js'
import { Metrics } from './metrics.js'
import { showCostlyUrls, showMissReasons } from './rankings.js'
import { byId } from './show.js'
import { showFleet, showTables } from './tables.js'
import { showTraffic } from './traffic.js'

const METRICS_PAUSE_MS = 1000
const FLEET_PAUSE_MS = 5000
const RANKINGS_PAUSE_MS = 2000
const TIMEOUT_MS = 10_000

let followsFleet = false

/**
 * @param {string} path
 * @param {Record<string, string>} headers
 */
async function get (path, headers = {}) {
  const response = await fetch(path, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) })
  if (!response.ok) throw new Error(response.statusText)
  return response
}

async function followMetrics () {
  const text = await get('metrics').then(response => response.text()).catch(() => null)
  setTimeout(followMetrics, METRICS_PAUSE_MS)
  const [className, textContent] = text === null ? ['bad', 'The edge does not answer'] : ['good', 'Live']
  if (byId('state').className !== className) Object.assign(byId('state'), { className, textContent })
  document.body.classList.toggle('is-lost', text === null)
  if (text === null) return

  const all = Metrics.parse(text, performance.now() / 1000)
  showTraffic(all)
  showTables(all)
  showAdmission(all)
  if (!followsFleet && all.each('fleet_current').length) {
    followsFleet = true
    followFleet()
  }
}

async function followFleet () {
  // Each look reads every edge's entry from NATS, which a tab that nobody sees need not do.
  const fleet = document.hidden ? null : await get('fleet').then(response => response.json()).catch(() => null)
  setTimeout(followFleet, FLEET_PAUSE_MS)
  if (fleet) showFleet(fleet)
}

async function followRankings () {
  if (!document.hidden) {
    const headers = authorization()
    const reasons = await get('misses').then(response => response.json()).catch(() => null)
    const urls = headers && await get('costs', headers).then(response => response.json()).catch(() => null)
    if (reasons) {
      showMissReasons(reasons)
      showCostlyUrls(urls)
    }
  }
  setTimeout(followRankings, RANKINGS_PAUSE_MS)
}

byId('host').textContent = location.host
document.title = `Forestall · ${location.host}`
handleForms()
handleLiveRequests()
followMetrics()
followRankings()
