// Package archive is the format in which every revision of a cluster is kept, and its reader. docs/formats.md specifies it.
//
// Each start of a recorder writes a [Run]: a folder of immutable files, which are bases and events. A run that is proved to go on
// from another names it. A [Recording] is one such chain of runs, and so is of one history. [Open] finds them from a listing.
package archive

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Version is that of the format. Folder is where a place keeps its runs.
const (
	Version = 1
	Folder  = "archive-v1"
	RunFile = "run.json"
)

// ErrNewer means that a later release wrote the archive.
var ErrNewer = errors.New("the archive has a newer format than this release reads")

// Run says what one start of a recorder recorded. It is never sealed.
type Run struct {
	Version int       `json:"version"`
	Host    string    `json:"host"`
	Began   time.Time `json:"began"`
	// Cluster is the UID of kube-system, if there is one.
	Cluster string `json:"cluster,omitempty"`
	Kine    bool   `json:"kine,omitempty"`
	// Keep is how many seconds of the past its recorder keeps, or 0 for all.
	Keep int64 `json:"keep"`
	// Parent is the run that this one is proved to go on from, after the revision After. Without one, Why says why not.
	Parent string `json:"parent,omitempty"`
	After  int64  `json:"after,omitempty"`
	Why    string `json:"why,omitempty"`
}

const timeInName = "20060102T150405.000Z"

// NewRunName is unique, and sorts by time.
func NewRunName(began time.Time) string {
	return began.UTC().Format(timeInName) + "-" + strings.ToLower(rand.Text()[:8])
}

// Kind is a kind of file.
type Kind string

// The kinds of file.
const (
	Base   Kind = "base"
	Events Kind = "events"
)

// File is what a file's name says of it.
type File struct {
	Kind Kind
	// First and Last are the revisions of its events, or those at which a base can be viewed.
	First, Last int64
	// Time is when Last was known to have been written.
	Time time.Time
	// Sum is the start of the SHA-256 of the file as it is stored.
	Sum    string
	Sealed bool

	// The fields below come from a listing.
	Path, Run string
	Size      int64
}

// SumOf shortens a SHA-256 for a name.
func SumOf(sum [sha256.Size]byte) string { return hex.EncodeToString(sum[:8]) }

// Name is the file's name in its run's folder.
func (f File) Name() string {
	ending := map[Kind]string{Base: ".db.zst", Events: ".pb.zst"}[f.Kind]
	if f.Sealed {
		ending += ".age"
	}
	return fmt.Sprintf("%s-%012d-%012d-%s-%s%s", f.Kind, f.First, f.Last, f.Time.UTC().Format(timeInName), f.Sum, ending)
}

var (
	fileName  = regexp.MustCompile(`^(base|events)-([0-9]+)-([0-9]+)-([0-9T.]+Z)-([0-9a-f]{16})\.(?:db|pb)\.zst(\.age)?$`)
	inArchive = regexp.MustCompile(`^((?:.*/)?archive-v([0-9]+))(?:/([^/]+))?(?:/([^/]+))?/?$`)
)

// FileAt reads the path of a base or a file of events.
func FileAt(filePath string) (f File, ok bool) {
	parts := fileName.FindStringSubmatch(path.Base(filePath))
	if parts == nil {
		return f, false
	}
	f = File{Kind: Kind(parts[1]), Sum: parts[5], Sealed: parts[6] != "", Path: filePath, Run: path.Base(path.Dir(filePath))}
	var errFirst, errLast, errTime error
	f.First, errFirst = strconv.ParseInt(parts[2], 10, 64)
	f.Last, errLast = strconv.ParseInt(parts[3], 10, 64)
	f.Time, errTime = time.Parse(timeInName, parts[4])
	return f, errors.Join(errFirst, errLast, errTime) == nil && 0 < f.First && f.First <= f.Last
}

// Location is a path in an archive of any version.
type Location struct {
	// Root is the folder that holds the runs. Run and File are empty for a path that ends before them.
	Root, Run, File string
	version         string
}

// Locate reports whether a path is an archive's root, or lies in one.
func Locate(path string) (_ Location, ok bool) {
	parts := inArchive.FindStringSubmatch(path)
	if parts == nil {
		return Location{}, false
	}
	return Location{Root: parts[1], version: parts[2], Run: parts[3], File: parts[4]}, true
}
