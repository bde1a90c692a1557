package registry

import (
	"encoding/json"
	"strings"
)

// FinalizerManagers tells from managedFields which client set each finalizer. One that nobody claims is left out.
func (v Value) FinalizerManagers() map[string]string {
	meta, err := v.ObjectMeta()
	if err != nil {
		return nil
	}
	managers := map[string]string{}
	for _, entry := range meta.ManagedFields {
		var fields struct {
			Metadata struct {
				Finalizers map[string]struct{} `json:"f:finalizers"`
			} `json:"f:metadata"`
		}
		if entry.FieldsV1 == nil || json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) != nil {
			continue
		}
		for member := range fields.Metadata.Finalizers {
			var name string
			if quoted, ok := strings.CutPrefix(member, "v:"); ok && json.Unmarshal([]byte(quoted), &name) == nil {
				managers[name] = entry.Manager
			}
		}
	}
	return managers
}
