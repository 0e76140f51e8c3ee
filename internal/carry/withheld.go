package carry

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/playloop-io/playloop/internal/text"
)

// Withheld collects the keys of a spec that a run's roles were not given, for the message on the object.
type Withheld struct {
	mu   sync.Mutex
	keys []string
}

type withheldKey struct{}

// WithWithheld returns a context under which [Withhold] adds to w, and [WithheldNote] tells of it.
func WithWithheld(ctx context.Context, w *Withheld) context.Context {
	return context.WithValue(ctx, withheldKey{}, w)
}

// Withhold adds keys to the context's Withheld, if it has one.
func Withhold(ctx context.Context, keys []string) {
	if w, _ := ctx.Value(withheldKey{}).(*Withheld); w != nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.keys = slices.Compact(slices.Sorted(slices.Values(append(w.keys, keys...))))
	}
}

// WithheldNote returns "", or a sentence of at most 400 bytes that is always the same for the same keys.
func WithheldNote(ctx context.Context) string {
	w, _ := ctx.Value(withheldKey{}).(*Withheld)
	if w == nil {
		return ""
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	const maxNamed, maxName = 3, 64
	var named []string
	for _, key := range w.keys[:min(len(w.keys), maxNamed)] {
		named = append(named, "spec."+text.Cut(key, maxName))
	}
	list := strings.Join(named, ", ")
	switch {
	case len(w.keys) == 0:
		return ""
	case len(w.keys) == 1:
		return list + " is withheld from the role, since it could control Ansible itself: " +
			"rename it, or have the operator list it in allowAnsibleVars"
	case len(w.keys) > maxNamed:
		list += fmt.Sprintf(" and %d more", len(w.keys)-maxNamed)
	}
	return list + " are withheld from the role, since they could control Ansible itself: " +
		"rename them, or have the operator list them in allowAnsibleVars"
}
