package main

import "testing"

func TestKeyWorkloadsGetTheRightAnswers(t *testing.T) {
	const keys = lookingUp(2000)
	small := []func(contender, config, dataset) (trial, error){keys.hits, keys.misses, keys.reopened, readingKey(2000).prepare}
	for i, w := range keyWorkloads() {
		w.prepare = small[i]
		if _, err := measure(w, 1); err != nil {
			t.Error(w.name, err)
		}
	}
}
