// Package sealed lets a public type carry a value that only the other packages under reconciler can take out.
//
// A session, an inventory and a marker go from one public package to another through the author's hands.
// What is in them is no promise, so the public type embeds a [Value] under a name that it does not export.
package sealed

// Value holds a T. The zero value holds the zero T.
type Value[T any] struct{ content T }

// Holder is whatever embeds a [Value].
type Holder[T any] interface{ open() T }

func (v Value[T]) open() T { return v.content }

// Seal returns a Value that holds content.
func Seal[T any](content T) Value[T] { return Value[T]{content} }

// Open returns what a holder holds.
func Open[T any](holder Holder[T]) T { return holder.open() }
