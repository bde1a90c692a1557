package plan

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsv1beta1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1beta1"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/inspect"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
	"github.com/etcdrescue/etcdrescue/internal/recover/reversal"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// takenBack is one version of an object, with some steps reversed.
type takenBack struct {
	reversal.Result
	now   reversal.Object
	value registry.Value
	// detail has both values of each field that goes back. A plan is stale once someone changes one of these, and no other.
	detail []byte
}

func reverse(key string, current registry.Value, kept storedSteps, overwrite bool) (back takenBack, _ error) {
	steps, err := kept.decode()
	if err != nil {
		return back, err
	}
	if back.now, err = decodeWhole(key, current); err != nil {
		return back, err
	}
	if back.Result, err = reversal.Undo(back.now, steps, overwrite); err != nil {
		return back, err
	}
	raiseIfSpecChanged(back.now, back.Object)
	data, dataErr := json.Marshal(back.Object)
	detail, detailErr := json.Marshal(back.Fields)
	if err := errors.Join(dataErr, detailErr); err != nil {
		return back, err
	}
	back.detail = detail
	back.value, err = registry.EncodeValue(data, current.Encoding)
	return back, err
}

// takeBack reverses steps in one version of an object, and objects to or names what cannot go back. It reports false if no field does.
func (s *reverting) takeBack(ctx context.Context, o *cluster.Object, current registry.Value, steps storedSteps) (takenBack, bool) {
	if len(steps) == 0 {
		return takenBack{}, false
	}
	back, err := reverse(o.Key, current, steps, s.Overwrite)
	if err != nil {
		s.fallShort(o.Key, NotApplied, err.Error()+"; `undelete --at TIME --overwrite` replaces it whole")
		return back, false
	}
	for _, refusal := range back.Refusals {
		s.fallShort(o.Key, NotApplied, fmt.Sprintf("%s cannot go back, as %s", refusal.Path, refusal.Why))
	}
	if s.progress.Applied[o.Key] != 0 {
		return back, false
	}
	if !s.Overwrite {
		s.guardLaterChanges(o, back.Conflicts)
	}
	if len(back.Fields) == 0 {
		if len(back.Refusals)+len(back.Conflicts) == 0 && s.Get(o.Key) != nil {
			s.skip(o.Key, "it is as it was already")
		}
		return back, false
	}
	if broken := s.whyInvalid(ctx, o, back); len(broken) > 0 {
		s.fallShort(o.Key, NotApplied, fmt.Sprintf("the API server would refuse it: %s; mend it with kubectl, or create it anew", strings.Join(broken, "; ")))
		return back, false
	}
	s.reverted[o.Key] = back.value
	return back, true
}

func (s *reverting) guardLaterChanges(o *cluster.Object, conflicts []reversal.Conflict) {
	for _, c := range conflicts {
		hidden := o.Resource == registry.Secrets && inspect.IsSecretValue(c.Path)
		now := "is now " + describeValue(c.Now, hidden)
		if c.Claimed {
			now = "someone has applied that too"
		}
		if s.addSkipObjection(Conflict, o.Key, "%s: %s was changed from %s to %s, and %s. --overwrite takes it back anyway, and accepting leaves only that field",
			s.Name(o.Key), c.Path, describeValue(c.Back, hidden), describeValue(c.Changed, hidden), now) {
			s.skip(o.Key, fmt.Sprintf("%s has been changed since, and stays", c.Path))
		}
	}
}

func describeValue(value any, hidden bool) string {
	const most = 200
	if value == nil {
		return "absent"
	}
	if hidden {
		return served.Hidden
	}
	text, _ := json.Marshal(value) // it was decoded from JSON
	if letters := []rune(string(text)); len(letters) > most {
		return string(letters[:most]) + "…"
	}
	return string(text)
}

// appendUpdate adds the one write that an object needs, if any. With cancels, that also cancels its deletion.
func (s *reverting) appendUpdate(ctx context.Context, changes []Change, o *cluster.Object, l life, cancels bool) ([]Change, error) {
	if s.skipsRejected(o.Key) {
		return changes, nil
	}
	edit := partialEdit{name: editPatch, apply: func(value registry.Value) (registry.Value, error) { return value, nil }}
	if cancels {
		edit = wireEdit(editClearDeletion, "", registry.ClearDeletion(o.Resource)...)
	}
	kv, err := stored(ctx, s.Store, o.Key)
	if err != nil {
		return nil, err
	}
	current, err := valueOf(ctx, s.Store, kv)
	if err == nil {
		current, err = edit.apply(current)
	}
	if err != nil {
		return nil, err
	}
	back, differs := s.takeBack(ctx, o, current, l.steps)
	if differs {
		next := s.summarize(ctx, o, back.value)
		differs = s.guardCollisions(o, next) && s.guardEdit(o, next)
		s.guardReleased(o, next)
	}
	switch {
	case differs:
		edit = s.thenReversing(edit, o.Key, l.steps, back.detail)
		s.sayIfPruned(back.value)
		if err := s.noteDifference(ctx, o.Key, back.value.Bytes()); err != nil {
			return nil, err
		}
	case !cancels:
		delete(s.reverted, o.Key)
		return changes, nil
	}
	change, err := s.updateOver(ctx, o, kv, edit)
	return append(changes, change), err
}

// guardReleased objects to making a volume reclaimable while it is not bound, even if its claim returns first: a provisioner goes by
// the volume's phase alone.
func (s *reverting) guardReleased(o, next *cluster.Object) {
	was, is := o.Volume(), next.Volume()
	if was != nil && is != nil && was.Phase == corev1.VolumeReleased && is.Reclaimable() && !was.Reclaimable() {
		s.addObjection(VolumeReclaim, o.Key, "%s is Released, so going back to the policy %s may erase it. --exclude keeps it as it is", s.Name(o.Key), is.Reclaim)
	}
}

// thenReversing gives an edit that makes another, and then reverses steps as they were planned.
func (s *reverting) thenReversing(first partialEdit, key string, steps storedSteps, detail []byte) partialEdit {
	overwrite := s.Overwrite
	return partialEdit{editPatch, detail, func(current registry.Value) (registry.Value, error) {
		current, err := first.apply(current)
		if err != nil {
			return current, err
		}
		back, err := reverse(key, current, steps, overwrite)
		if err == nil && !bytes.Equal(back.detail, detail) {
			err = fmt.Errorf("%w: someone has changed %s meanwhile", ErrStale, key)
		}
		return back.value, err
	}}
}

// ruleSet names the validation rules of one version of a CRD.
type ruleSet struct {
	resource registry.Resource
	version  string
}

// whyInvalid lists the reasons for which the API server would refuse an object's new state, as far as they can be known here.
func (s *reverting) whyInvalid(ctx context.Context, o *cluster.Object, back takenBack) []string {
	if !s.IsCustom(o.Resource) {
		return reversal.Misfits(back.now, back.Object)
	}
	definition, set := s.Find(cluster.DefinitionRef(o.Resource)), ruleSet{o.Resource, o.Version()}
	// If the CRD goes back too, its rules are those under which the earlier state was written.
	if definition == nil || s.changes.Steps[definition.Key] != nil {
		return nil
	}
	if _, known := s.rules[set]; !known {
		var err error
		if s.rules[set], err = s.readRules(ctx, definition, set.version); err != nil {
			s.say("The validation rules of %s cannot be read, and so are not checked: %v.", s.Name(definition.Key), err)
		}
	}
	return s.rules[set].Broken(ctx, back.now, back.Object)
}

func (s *reverting) readRules(ctx context.Context, definition *cluster.Object, version string) (*reversal.Rules, error) {
	value, err := readValue(ctx, s.Store, definition.Key)
	if err != nil {
		return nil, err
	}
	typed, err := value.Typed()
	var internal apiextensions.CustomResourceDefinition
	switch typed := typed.(type) {
	case *apiextensionsv1beta1.CustomResourceDefinition:
		err = errors.Join(err, apiextensionsv1beta1.Convert_v1beta1_CustomResourceDefinition_To_apiextensions_CustomResourceDefinition(typed, &internal, nil))
	case *apiextensionsv1.CustomResourceDefinition:
		err = errors.Join(err, apiextensionsv1.Convert_v1_CustomResourceDefinition_To_apiextensions_CustomResourceDefinition(typed, &internal, nil))
	}
	if err != nil {
		return nil, err
	}
	return reversal.RulesOf(&internal, version)
}
