// Guards the members' pages. Next.js prerenders /members all the same, and marks it for shared caches.
import { NextResponse } from 'next/server'

export function middleware (request) {
  if (!request.cookies.has('session')) return NextResponse.redirect(new URL('/login', request.url))
}

export const config = { matcher: ['/members/:path*', '/account', '/vault'] }
