export default {
  redirects: async () => [{ source: '/old-blog/:slug', destination: '/blog/:slug', permanent: true }],
  rewrites: async () => [
    { source: '/welcome', destination: '/' },
    { source: '/posts/:slug(\\d+)', destination: '/blog/:slug' }
  ]
}
