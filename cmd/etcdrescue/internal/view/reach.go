package view

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/moment"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
)

// Reach is how far back the past goes, and how to get more.
type Reach struct {
	past.Reach
	// Seconds is the age of Since, or 0.
	Seconds int64    `json:"seconds"`
	Advice  []string `json:"advice"`
}

// NewReach gives advice if less than a day is on record.
func NewReach(reach past.Reach, kine bool) *Reach {
	r := &Reach{Reach: reach, Advice: []string{}}
	if !reach.Since.IsZero() {
		r.Seconds = int64(max(time.Since(reach.Since), 0) / time.Second)
	}
	if r.Seconds >= 24*60*60 {
		return r
	}
	if !kine {
		r.Advice = append(r.Advice, "raise etcd's --max-wals from its default of 5; each further file takes 64 MB")
	}
	r.Advice = append(r.Advice, "`etcdrescue record` keeps a month; `etcdrescue help before-you-need-it` has the steps")
	return r
}

func (r *Reach) print(out *terminal.Terminal) {
	ago := func(t time.Time) string { return duration.HumanDuration(max(time.Since(t), 0)) + " ago" }
	lines := []string{"nothing here tells since when changes are on record"}
	if !r.Since.IsZero() {
		lines[0] = fmt.Sprintf("changes since %s (%s), going by the files' names and dates", moment.Format(r.Since), ago(r.Since))
	}
	for _, e := range r.Places {
		switch {
		case e.Since.IsZero():
		case e.Kind == past.Backup:
			lines = append(lines, fmt.Sprintf("%s in %s: saved from %s to %s", amount.Count(e.Backups, "backup"), e.Path, ago(e.Since), ago(e.Until)))
		case e.Until.IsZero():
			lines = append(lines, fmt.Sprintf("%s: from %s", e.Origin, ago(e.Since)))
		default:
			lines = append(lines, fmt.Sprintf("%s: from %s to %s", e.Origin, ago(e.Since), ago(e.Until)))
		}
	}
	out.PrintList("Reach", lines)
	out.PrintList("To reach further", r.Advice)
}
