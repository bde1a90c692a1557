package timeline

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/amount"
)

// Requests holds the successful writes in an API server's audit logs. See align.go for how they are matched with changes.
type Requests struct {
	// Unreadable counts the lines that are no audit events, such as one that was still being written.
	Unreadable int
	// byObject has each list in the order in which its requests arrived. One that names no object is kept under a Ref with no name.
	byObject map[registry.Ref][]*request
	// longest is the most time that any of them took.
	longest time.Duration
	// skew is how far the clocks behind the logs may differ.
	skew time.Duration
}

// clockSkew is allowed for between the logs of API servers that ran at the same time.
const clockSkew = 100 * time.Millisecond

type request struct {
	User
	kind requestKind
	// collective is set if it names no object: it deletes a collection, or creates under a generated name.
	collective bool
	from, to   time.Time
}

// User is who sent a request.
type User struct {
	// Name is the user who was authenticated, and As the one whom they impersonated, if any.
	Name, As string
	// Manager is the field manager that the request gave, or else its user agent.
	Manager string
}

func (u User) String() string {
	if u.As == "" {
		return u.Name
	}
	return u.Name + " as " + u.As
}

type requestKind int

const (
	creates requestKind = iota + 1
	updates
	updatesStatus
	deletes
)

// auditEvent is the part of an audit.k8s.io Event that names a write.
type auditEvent struct {
	Kind, Stage, Verb, RequestURI, UserAgent string
	User, ImpersonatedUser                   struct{ Username string }
	ObjectRef                                struct{ APIGroup, Resource, Subresource, Namespace, Name string }
	ResponseStatus                           struct{ Code int }
	// RequestObject is logged only above the Metadata level. A deletion's dry run shows nowhere else.
	RequestObject json.RawMessage

	RequestReceivedTimestamp, StageTimestamp time.Time
}

// Files gives a local path for each of some files, which may lie on a node.
type Files interface {
	LocalCopies(ctx context.Context, paths []string) ([]string, error)
}

// FetchRequests is [ReadRequests] for logs that may lie elsewhere. It warns of lines that it could not read, and gives nil for no logs.
func FetchRequests(ctx context.Context, files Files, paths []string, since time.Time, warn func(string)) (*Requests, error) {
	if len(paths) == 0 {
		return nil, nil
	}
	local, err := files.LocalCopies(ctx, paths)
	if err != nil {
		return nil, err
	}
	requests, err := ReadRequests(ctx, local, since)
	if err == nil && requests.Unreadable > 0 {
		warn(amount.Count(requests.Unreadable, "line") + " of the audit log could not be read")
	}
	return requests, err
}

// ReadRequests reads audit logs in the JSON format, plain or gzip. It keeps what bears on the changes from since on.
func ReadRequests(ctx context.Context, paths []string, since time.Time) (*Requests, error) {
	r := &Requests{byObject: map[registry.Ref][]*request{}}
	var spans []Window
	for _, path := range paths {
		var span Window
		err := r.readFile(ctx, path, func(e auditEvent) {
			span.Since = cmp.Or(span.Since, e.StageTimestamp)
			span.Until = e.StageTimestamp
			// A change just before the window may be listed, as the clock cannot place it exactly.
			if since.Sub(e.StageTimestamp) <= time.Hour {
				r.add(e)
			}
		})
		if err != nil {
			return nil, fmt.Errorf("reading the audit log %s: %w", path, err)
		}
		// The files of one API server follow one another.
		if slices.ContainsFunc(spans, func(other Window) bool { return other.Since.Before(span.Until) && span.Since.Before(other.Until) }) {
			r.skew = clockSkew
		}
		spans = append(spans, span)
	}
	for ref, requests := range r.byObject {
		slices.SortStableFunc(requests, func(a, b *request) int { return a.from.Compare(b.from) })
		// The same file may have been given twice.
		r.byObject[ref] = slices.CompactFunc(requests, func(a, b *request) bool { return a.User == b.User && a.from.Equal(b.from) })
	}
	return r, nil
}

func (r *Requests) readFile(ctx context.Context, path string, visit func(auditEvent)) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	lines := bufio.NewReaderSize(file, 1<<20)
	if head, _ := lines.Peek(2); bytes.Equal(head, []byte{0x1f, 0x8b}) {
		unpacked, err := gzip.NewReader(lines)
		if err != nil {
			return err
		}
		lines = bufio.NewReaderSize(unpacked, 1<<20)
	}
	events, others := 0, 0
	for ctx.Err() == nil {
		line, err := lines.ReadBytes('\n')
		var e auditEvent
		if json.Unmarshal(line, &e) == nil && e.Kind == "Event" && e.Stage != "" {
			events++
			visit(e)
		} else if len(bytes.TrimSpace(line)) > 0 {
			others++
		}
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
	}
	r.Unreadable += others
	if events == 0 && others > 0 {
		return errors.New("it holds no audit event in JSON, as the API server writes them with --audit-log-format=json")
	}
	return ctx.Err()
}

func (r *Requests) add(e auditEvent) {
	code := e.ResponseStatus.Code
	if e.Stage != "ResponseComplete" || code < http.StatusOK || code >= http.StatusMultipleChoices {
		return
	}
	kind := e.requestKind()
	_, rawQuery, _ := strings.Cut(e.RequestURI, "?")
	query, _ := url.ParseQuery(rawQuery) // the API server too goes by the parameters that it can read
	if kind == 0 || query.Has("dryRun") || e.hasDryRunInBody() {
		return
	}
	object := e.ObjectRef
	ref := registry.Ref{Resource: registry.Resource(strings.TrimSuffix(object.Resource+"."+object.APIGroup, ".")), Namespace: object.Namespace, Name: object.Name}
	if ref.Resource == registry.Namespaces {
		ref.Namespace = "" // the audit log gives a Namespace its own name as its namespace
	}
	agent, _, _ := strings.Cut(e.UserAgent, "/")
	user := User{Name: e.User.Username, As: e.ImpersonatedUser.Username, Manager: cmp.Or(query.Get("fieldManager"), agent)}
	sent := &request{User: user, kind: kind, collective: ref.Name == "", from: e.RequestReceivedTimestamp, to: e.StageTimestamp}
	r.byObject[ref] = append(r.byObject[ref], sent)
	r.longest = max(r.longest, sent.to.Sub(sent.from))
}

func (e auditEvent) hasDryRunInBody() bool {
	var options struct {
		Kind   string
		DryRun []string
	}
	return json.Unmarshal(e.RequestObject, &options) == nil && options.Kind == "DeleteOptions" && len(options.DryRun) > 0
}

func (e auditEvent) requestKind() requestKind {
	switch subresource := e.ObjectRef.Subresource; {
	case e.Verb == "delete", e.Verb == "deletecollection", e.Verb == "create" && subresource == "eviction":
		return deletes
	// Server-side apply creates with a patch.
	case subresource == "" && (e.Verb == "create" || e.ResponseStatus.Code == http.StatusCreated):
		return creates
	case e.Verb != "update" && e.Verb != "patch" && (e.Verb != "create" || subresource != "binding"):
		return 0
	case subresource == "status":
		return updatesStatus
	}
	return updates
}
