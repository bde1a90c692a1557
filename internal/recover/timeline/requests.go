package timeline

import (
	"bufio"
	"bytes"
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
)

// Requests holds the successful writes in an API server's audit logs, and names who made a change.
// The log has no revisions, so a request is matched by its object, its verb and its time.
type Requests struct {
	// Unreadable counts the lines that are no audit events, such as one that was still being written.
	Unreadable int
	// A request for a whole collection is kept under a Ref with no name.
	byObject map[registry.Ref][]request
}

type request struct {
	kind     requestKind
	user     string
	from, to time.Time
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
	Kind, Stage, Verb, RequestURI string
	User, ImpersonatedUser        struct{ Username string }
	ObjectRef                     struct{ APIGroup, Resource, Subresource, Namespace, Name string }
	ResponseStatus                struct{ Code int }

	RequestReceivedTimestamp, StageTimestamp time.Time
}

// ReadRequests reads audit logs in the JSON format, plain or gzip. It keeps what was answered at or after since.
func ReadRequests(ctx context.Context, paths []string, since time.Time) (*Requests, error) {
	r := &Requests{byObject: map[registry.Ref][]request{}}
	for _, path := range paths {
		if err := r.readFile(ctx, path, since); err != nil {
			return nil, fmt.Errorf("reading the audit log %s: %w", path, err)
		}
	}
	return r, nil
}

func (r *Requests) readFile(ctx context.Context, path string, since time.Time) error {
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
			r.add(e, since)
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

func (r *Requests) add(e auditEvent, since time.Time) {
	code := e.ResponseStatus.Code
	if e.Stage != "ResponseComplete" || code < http.StatusOK || code >= http.StatusMultipleChoices || e.StageTimestamp.Before(since) {
		return
	}
	kind := e.requestKind()
	if uri, err := url.Parse(e.RequestURI); kind == 0 || (err == nil && uri.Query().Has("dryRun")) {
		return
	}
	object := e.ObjectRef
	ref := registry.Ref{Resource: registry.Resource(strings.TrimSuffix(object.Resource+"."+object.APIGroup, ".")), Namespace: object.Namespace, Name: object.Name}
	switch {
	case ref.Resource == registry.Namespaces:
		ref.Namespace = "" // the audit log gives a Namespace its own name as its namespace
	case ref.Name == "" && kind != deletes:
		return // the name was generated, and the log does not have it
	}
	user := e.User.Username
	if as := e.ImpersonatedUser.Username; as != "" {
		user += " as " + as
	}
	r.byObject[ref] = append(r.byObject[ref], request{kind, user, e.RequestReceivedTimestamp, e.StageTimestamp})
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

// who names the user whose request fits a change between two times, or several with "or" between them.
// A zero time is no bound.
func (r *Requests) who(ref registry.Ref, kind requestKind, earliest, latest time.Time) string {
	if r == nil || (earliest.IsZero() && latest.IsZero()) {
		return ""
	}
	for _, name := range []string{ref.Name, ""} {
		var users []string
		for _, request := range r.byObject[registry.Ref{Resource: ref.Resource, Namespace: ref.Namespace, Name: name}] {
			if request.kind == kind && !request.to.Before(earliest) && (latest.IsZero() || !request.from.After(latest)) && !slices.Contains(users, request.user) {
				users = append(users, request.user)
			}
		}
		if len(users) > 0 {
			slices.Sort(users)
			return strings.Join(users, " or ")
		}
	}
	return ""
}
