package plan_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// FuzzSavedPlan gives each plan a right digest, so that its content is reached.
func FuzzSavedPlan(f *testing.F) {
	for _, name := range []string{"delete", "edit"} {
		var file struct{ Plan json.RawMessage }
		content, err := os.ReadFile("../testdata/v2/" + name + ".plan")
		if err != nil || json.Unmarshal(content, &file) != nil {
			f.Fatal(name, err)
		}
		compact, _ := json.Marshal(file.Plan)
		f.Add(compact)
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		digest := fmt.Sprintf("%x", sha256.Sum256(body))
		saved, err := plan.Decode(fmt.Appendf(nil, `{"version": 1, "digest": %q, "plan": %s}`, digest, body))
		if err == nil && json.Valid(body) && (saved.Digest != digest || saved.Request.Validate() != nil) {
			t.Errorf("%s is accepted as %+v", body, saved)
		}
	})
}

// FuzzPatch checks that any patch gives an error or JSON, and never changes the original.
func FuzzPatch(f *testing.F) {
	const before = `{"kind":"ConfigMap","data":{"a":"1"},"list":[1,{"b":null}]}`
	for _, seed := range []string{"data: {a: null}", `[{"op":"copy","from":"/list","path":"/list/-"},{"op":"test","path":"/data/a","value":"1"}]`, "a: &a [1]\nb: *a"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, patch []byte) {
		edit := plan.Edit{Before: []byte(before)}
		if err := edit.Patch(patch); string(edit.Before) != before || (err == nil && !json.Valid(edit.After)) {
			t.Errorf("%q gives %q", patch, edit.After)
		}
	})
}
