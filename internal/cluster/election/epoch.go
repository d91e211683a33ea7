package election

// A copy of a cluster's folder cannot know what its original did next, so both would give the same epoch to other
// records. The first election after each Open therefore skips a random number of epochs, and two histories meet only
// by chance. The range narrows as the epochs are used up, so that they never run out.
var skipRanges = []struct{ below, size int32 }{
	{1 << 30, 1 << 16},              // about 32,000 opens
	{1<<30 + 1<<29, 1 << 10},        // a million more
	{1<<30 + 1<<29 + 1<<28, 1 << 6}, // eight million more, which leaves 268 million elections
}

func skip(epoch int32, dice uint16) int32 {
	for _, r := range skipRanges {
		if epoch < r.below {
			return int32(dice) % r.size
		}
	}
	return 0
}
