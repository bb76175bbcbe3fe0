"""What costs a job the most, and what to try. A finding is a pure function of sums and replays."""
