//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// checkOwnersFirst wants one delete for each link, after that of its owner. A cycle may start at any link.
func checkOwnersFirst(length int, cycle bool) func(io.Reader) error {
	return func(output io.Reader) error {
		type change struct{ Action, Key string }
		var result struct{ Changes []change }
		if err := json.NewDecoder(output).Decode(&result); err != nil {
			return err
		}
		want := make([]change, length)
		for i := range want {
			want[i] = change{"delete", shapeConfigMaps + linkName(i)}
		}
		if cycle && len(result.Changes) > 0 {
			first := max(0, slices.Index(want, result.Changes[0]))
			want = slices.Concat(want[first:], want[:first])
		}
		if !slices.Equal(result.Changes, want) {
			return fmt.Errorf("its %d changes are not the %d links, owners first", len(result.Changes), length)
		}
		return nil
	}
}

// checkChainReturns wants each link of the chain in the namespace gone to be created once, and its top, if it has one, last.
func checkChainReturns(length int, cycle bool) func(io.Reader) error {
	return func(output io.Reader) error {
		var result struct {
			Changes []struct{ Action, Key string }
		}
		if err := json.NewDecoder(output).Decode(&result); err != nil {
			return err
		}
		created := map[string]bool{}
		for _, change := range result.Changes {
			created[change.Key] = change.Action == "create"
		}
		const folder = "/registry/configmaps/gone/"
		for i := range length {
			if !created[folder+linkName(i)] {
				return fmt.Errorf("it does not create %s", linkName(i))
			}
		}
		if len(result.Changes) != length || (!cycle && result.Changes[length-1].Key != folder+linkName(0)) {
			return fmt.Errorf("its %d changes are not the %d links, with the top last", len(result.Changes), length)
		}
		return nil
	}
}

// checkChainWent wants the deletion of each link of the chain in the namespace gone.
func checkChainWent(length int) func(io.Reader) error {
	return func(output io.Reader) error {
		var timeline struct {
			Entries []struct{ Action, Key string }
		}
		if err := json.NewDecoder(output).Decode(&timeline); err != nil {
			return err
		}
		last := map[string]string{}
		for _, entry := range timeline.Entries {
			last[entry.Key] = entry.Action
		}
		for i := range length {
			if last["/registry/configmaps/gone/"+linkName(i)] != "deleted" {
				return fmt.Errorf("it lacks the deletion of %s", linkName(i))
			}
		}
		return nil
	}
}

// checkStuckChain wants a problem on each link that names the next, and the root cause first, with a remedy.
func checkStuckChain(length int, cycle bool) func(io.Reader) error {
	return func(output io.Reader) error {
		type fix struct{ Role string }
		type finding struct {
			Check, Severity, Key string
			BlockedBy            []string
			Fixes                []fix
		}
		var report struct{ Findings []finding }
		if err := json.NewDecoder(output).Decode(&report); err != nil {
			return err
		}
		found := slices.DeleteFunc(report.Findings, func(f finding) bool { return !strings.HasPrefix(f.Key, shapeConfigMaps) })
		byKey := map[string]finding{}
		for _, f := range found {
			byKey[f.Key] = f
		}
		for i := range length {
			next := []string{shapeConfigMaps + linkName((i+1)%length)}
			if i == length-1 && !cycle {
				next = nil
			}
			if f := byKey[shapeConfigMaps+linkName(i)]; f.Check != "finalizer-stuck" || f.Severity != "problem" || !slices.Equal(f.BlockedBy, next) {
				return fmt.Errorf("on %s it reports %+v", linkName(i), f)
			}
		}
		if root := found[0]; len(found) != length || (!cycle && len(root.BlockedBy) > 0) || !slices.Contains(root.Fixes, fix{"remedy"}) {
			return fmt.Errorf("it has %d findings on %d links, and the first is %+v", len(found), length, root)
		}
		return nil
	}
}

// checkListHistory wants each update of listShape to show the item that went, the one that came, and those that changed.
func checkListHistory(items int) func(io.Reader) error {
	return func(output io.Reader) error {
		var history struct {
			Revisions []struct{ Fields []struct{ Path string } }
		}
		if err := json.NewDecoder(output).Decode(&history); err != nil {
			return err
		}
		if len(history.Revisions) != listRevisions {
			return fmt.Errorf("it has %d revisions, want %d", len(history.Revisions), listRevisions)
		}
		const item = "spec.template.spec.containers[name=app].env[name=V%d]"
		for revision := 1; revision < listRevisions; revision++ {
			want := []string{fmt.Sprintf(item, revision-1)}
			for i := 9; i < revision+items-1; i += 10 {
				want = append(want, fmt.Sprintf(item+".value", i))
			}
			want = append(want, fmt.Sprintf(item, revision+items-1))
			if got := history.Revisions[revision].Fields; !slices.EqualFunc(got, want, func(f struct{ Path string }, path string) bool { return f.Path == path }) {
				return fmt.Errorf("update %d shows %d fields, which are not the %d that changed", revision, len(got), len(want))
			}
		}
		return nil
	}
}

func (e *etcd) checkHolds(ctx context.Context, o *corev1.ConfigMap) error {
	want, err := encode("v1", "ConfigMap", o)
	if err != nil {
		return err
	}
	reply, err := e.client.Get(ctx, keyOf("configmaps", o))
	if err == nil && (len(reply.Kvs) != 1 || !bytes.Equal(reply.Kvs[0].Value, want)) {
		return fmt.Errorf("%s has not returned as it was", o.Name)
	}
	return err
}
