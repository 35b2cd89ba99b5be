"""What sefl_adaptive and central share: samples go up and a head comes down, on one budget."""
