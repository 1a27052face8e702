package forestall

import (
	"cmp"
	"errors"
	"net/url"
	"regexp"
	"strings"
)

// plainSegment leaves out what the API might read in another way than we do.
const plainSegment = `[^/%;]+`

var (
	templateParts = regexp.MustCompile(`^([^{}?#/]+://[^{}?#/]+)/([^?#]*)$`)
	placeholder   = regexp.MustCompile(`^\{[\w-]+\}$`)

	errTemplate = errors.New("forestall: a template is a URL with one {id} in its path, any other {name} " +
		"as a whole segment, and no query; write one such as https://api.example/users/{user}/orders/{id}")
)

// route is the URLs at which an API serves rows by their ids.
type route struct {
	origin origin
	path   *regexp.Regexp // It has a group for each placeholder.
}

type origin struct{ scheme, host, port string }

func parseRoute(template string) (*route, error) {
	parts := templateParts.FindStringSubmatch(template)
	if parts == nil || strings.Count(template, "{id}") != 1 {
		return nil, errTemplate
	}
	start, err := url.Parse(parts[1])
	if err != nil || !isHTTP(start) {
		return nil, errTemplate
	}
	pattern := ""
	for _, segment := range strings.Split(parts[2], "/") {
		if segment != "{id}" && placeholder.MatchString(segment) {
			pattern += "/(" + plainSegment + ")"
			continue
		}
		literals := strings.Split(segment, "{id}")
		for i, literal := range literals {
			parsed, err := url.Parse("/" + literal)
			if err != nil || strings.ContainsAny(literal, "{}") {
				return nil, errTemplate
			}
			literals[i] = regexp.QuoteMeta(parsed.EscapedPath()[1:])
		}
		pattern += "/" + strings.Join(literals, "(?P<id>"+plainSegment+")")
	}
	return &route{originOf(start), regexp.MustCompile("^" + pattern + "$")}, nil
}

// idIn takes an escaped path. It returns false unless that plainly names one id.
func (r *route) idIn(path string) (string, bool) {
	groups := r.path.FindStringSubmatch(path)
	if groups == nil {
		return "", false
	}
	for _, group := range groups[1:] {
		if group == "." || group == ".." {
			return "", false
		}
	}
	return groups[r.path.SubexpIndex("id")], true
}

func originOf(u *url.URL) origin {
	defaultPort := "80"
	if u.Scheme == "https" {
		defaultPort = "443"
	}
	return origin{u.Scheme, strings.ToLower(u.Hostname()), cmp.Or(u.Port(), defaultPort)}
}
