// Package docs is the manual, as `etcdrescue help` prints it. It lies here because a file can be embedded only from its own folder
// or one above.
package docs

import "embed"

// Pages holds every page, with the runbooks under runbooks/.
//
//go:embed *.md runbooks/*.md
var Pages embed.FS
