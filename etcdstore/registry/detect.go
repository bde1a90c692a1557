package registry

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// ErrSeveralClusters means that one etcd holds more than one Kubernetes cluster, so a prefix must be chosen.
var ErrSeveralClusters = errors.New("this etcd holds several Kubernetes clusters")

// DetectLayout finds the key prefixes in use. A view with no Kubernetes keys gets the default.
func DetectLayout(ctx context.Context, view etcdstore.View) (Layout, error) {
	var candidates []string
	err := skipScan(ctx, view, etcdstore.Prefix("/"), func(key string) string {
		prefix, dir := findSegment(key)
		if dir != "" && !slices.Contains(candidates, prefix) {
			candidates = append(candidates, prefix)
		}
		if prefix == "" {
			return dir
		}
		return prefix + "/"
	})
	if errors.Is(err, rpctypes.ErrPermissionDenied) {
		return NewLayout(), nil // this user may read only part of etcd
	} else if err != nil {
		return Layout{}, err
	}
	// A custom resource named like a built-in one makes its group look like a prefix.
	outermost := slices.DeleteFunc(slices.Clone(candidates), func(inner string) bool {
		return slices.ContainsFunc(candidates, func(outer string) bool { return outer != "" && strings.HasPrefix(inner, outer+"/") })
	})
	clusters, err := withNamespaces(ctx, view, outermost)
	if err != nil {
		return Layout{}, err
	}
	if len(clusters) == 0 {
		clusters = slices.DeleteFunc(slices.Clone(outermost), isOpenShift)
	}
	if len(clusters) > 1 {
		return Layout{}, fmt.Errorf("%w, under %s", ErrSeveralClusters, strings.Join(clusters, " and "))
	}
	return NewLayout(append(clusters, slices.DeleteFunc(outermost, func(prefix string) bool { return !isOpenShift(prefix) })...)...), nil
}

// findSegment finds the shortest prefix after which a key names a built-in object. dir is that prefix
// with the resource's segment, as in "/registry/pods/". Both are empty if the key names none.
func findSegment(key string) (prefix, dir string) {
	for i, c := range key {
		if c != '/' {
			continue
		}
		ref, ok := kubernetes.parse(key[i+1:])
		if isOpenShift(key[:i]) {
			ref, ok = openShift.parse(key[i+1:])
		}
		if ok && (ref.Resource.OfKubernetes() || isOpenShift(key[:i])) {
			return key[:i], Dir(key, ref)
		}
	}
	return "", ""
}

func withNamespaces(ctx context.Context, view etcdstore.View, prefixes []string) ([]string, error) {
	var found []string
	for _, prefix := range prefixes {
		err := view.Keys(ctx, etcdstore.Prefix(prefix+"/namespaces/"), func(string) error {
			found = append(found, prefix)
			return etcdstore.ErrStop
		})
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

// skipScan visits keys in order. When visit returns a prefix, the remaining keys under it are not fetched.
func skipScan(ctx context.Context, view etcdstore.View, span etcdstore.Span, visit func(key string) (skip string)) error {
	for {
		var skip string
		err := view.Keys(ctx, span, func(key string) error {
			skip = visit(key)
			if skip != "" {
				return etcdstore.ErrStop
			}
			return nil
		})
		span.From = etcdstore.Prefix(skip).To
		if err != nil || skip == "" || !span.Contains(span.From) {
			return err
		}
	}
}
