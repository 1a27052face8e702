/** Reads an HTTP URL. In a browser it may be relative to the page, as for `fetch`. */
export function parseUrl (url: string | URL): URL | undefined {
  const scope: { document?: { baseURI: string }, location?: { href: string } } = globalThis
  try {
    const parsed = new URL(url, scope.document?.baseURI ?? scope.location?.href)
    return parsed.protocol === 'http:' || parsed.protocol === 'https:' ? parsed : undefined
  } catch {
    return undefined
  }
}
