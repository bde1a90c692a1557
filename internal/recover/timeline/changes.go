package timeline

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/recover/generated"
)

// Changes is what a selection did, other than its finished deletions. It is kept with an operation's copies: see docs/formats.md.
type Changes struct {
	// Steps holds each key's creations and changes, oldest first.
	Steps map[string][]Step `json:"steps"`
	// Marks holds, by key, the objects whose deletion was begun. They may have gone since.
	Marks map[string]types.UID `json:"marks"`
	// Users and Managers made them.
	Users    []string `json:"users"`
	Managers []string `json:"managers"`
	// Borderline are the keys with a step that may lie just outside the window.
	Borderline []string `json:"borderline,omitempty"`
}

// Step is one write, with both values exactly as they were stored.
type Step struct {
	Revision int64 `json:"revision"`
	Created  bool  `json:"created,omitempty"`
	// Lost means that a side of it is not on record. It then has no values.
	Lost   bool   `json:"lost,omitempty"`
	Before []byte `json:"before,omitempty"`
	After  []byte `json:"after,omitempty"`
}

const whyDerived = "a controller did that, and follows what is taken back"

func (c *collection) gatherChanges(ctx context.Context) (*Changes, error) {
	changes := &Changes{Steps: map[string][]Step{}, Marks: map[string]types.UID{}}
	users, managers, borderline := sets.New[string](), sets.New[string](), sets.New[string]()
	authors := map[types.UID]string{}
	for _, e := range c.picks.entries {
		if !e.Action.Removes() {
			authors[e.meta.UID] = cmp.Or(authors[e.meta.UID], e.By)
		}
	}
	left := map[string]string{}
	for _, e := range c.picks.entries {
		switch why := c.whyLeft(e, authors); {
		case e.Action == Terminating && e.Release == "" && c.picks.isLastMark(e):
			changes.Marks[e.Key] = e.meta.UID
		case e.Action.Removes():
		case e.Cause != nil && (why != "" || c.picks.fitOfAuthor(e) != fits):
			continue // it goes with what it was made for
		case why != "":
			left[e.Key] = why
			continue
		default:
			step, err := c.stepOf(ctx, e)
			if err != nil {
				return nil, err
			}
			changes.Steps[e.Key] = append(changes.Steps[e.Key], step)
			if c.picks.borderline.Has(keyAt{e.Key, e.Revision}) {
				borderline.Insert(e.Key)
			}
		}
		if e.Cause == nil {
			managers.Insert(e.write.Manager)
			for _, user := range e.write.Users {
				users.Insert(user.Name, user.As)
			}
		}
	}
	for key, why := range left {
		if changes.Steps[key] == nil {
			c.found.Left[key] = cmp.Or(c.found.Left[key], why)
		}
	}
	changes.Users = sets.List(users.Delete(""))
	changes.Managers = sets.List(managers.Delete(""))
	changes.Borderline = sets.List(borderline)
	return changes, nil
}

// whyLeft says why a selected creation or change is not taken back. authors holds the first selected author of each object.
func (c *collection) whyLeft(e *Entry, authors map[types.UID]string) string {
	var controller types.UID
	for _, owner := range e.meta.Owners {
		if owner.Controller {
			controller = owner.UID
		}
	}
	authorOfOwner, ownerIsSelected := authors[controller]
	switch {
	case e.Ref.Name == "":
		return "it is no API object"
	case c.picks.namedKeys.Has(e.Key) && e.Cause == nil && !c.isKubernetes(e):
		return ""
	case c.isKubernetes(e), e.Action == Created && controller != "", e.Cause != nil && e.Ref.Resource == registry.Volumes:
		return whyDerived
	case controller != "" && ownerIsSelected && (e.By == "" || e.By != authorOfOwner):
		return whyDerived
	case !inNamespace(e.Ref, c.Namespace):
		return whyOutside
	}
	return ""
}

// isKubernetes is true of a write by one of Kubernetes' own components, unless that was asked for by name.
func (c *collection) isKubernetes(e *Entry) bool {
	isComponent := func(u User) bool {
		return slices.Contains(generated.Managers, u.Manager) || strings.HasPrefix(u.Name, "system:node:")
	}
	own := slices.Contains(generated.Managers, e.write.Manager) || (len(e.write.Users) == 1 && isComponent(e.write.Users[0]))
	return own && !slices.Contains(c.Filter.By, e.write.Manager)
}

// isLastMark is false if the deletion that an entry began was cancelled, and another has begun.
func (p *picks) isLastMark(e *Entry) bool {
	return !slices.ContainsFunc(p.attributed[e.Key], func(other *Entry) bool { return other.Action == Terminating && other.Revision > e.Revision })
}

func (c *collection) stepOf(ctx context.Context, e *Entry) (Step, error) {
	step := Step{Revision: e.Revision, Created: e.Action == Created}
	lost := step
	lost.Lost = true
	if e.Inferred || len(e.stored.Value) == 0 {
		return lost, nil
	}
	step.After = e.stored.Value
	if step.Created {
		return step, nil
	}
	before, err := c.record.Copy(ctx, e.Key, e.Revision-1)
	if err != nil || before == nil || before.Certainty != past.Exact {
		return lost, err
	}
	step.Before = before.Value
	return step, nil
}
