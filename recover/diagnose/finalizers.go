package diagnose

import (
	"fmt"

	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
)

const controllerManager = "kube-controller-manager"

// FinalizerLeak says what is left behind if a finalizer is removed by anyone but its controller.
func FinalizerLeak(name string) string {
	known, _ := finalizer.LookUp(name)
	return known.Leak
}

// describeFinalizers gives a line for each. managers names who set them, where managedFields tell.
func describeFinalizers(names []string, managers map[string]string) []string {
	lines := make([]string, len(names))
	for i, name := range names {
		known, ok := finalizer.LookUp(name)
		switch manager := managers[name]; {
		case ok:
			lines[i] = fmt.Sprintf("finalizer %s is removed by %s; if it is skipped, %s", name, known.Remover, known.Leak)
		case manager != "":
			lines[i] = fmt.Sprintf("finalizer %s was set by %q, according to managedFields; that client, or a controller that it stands for, should remove it", name, manager)
		default:
			lines[i] = fmt.Sprintf("finalizer %s is not a well-known one, and managedFields do not say who set it", name)
		}
	}
	return lines
}
