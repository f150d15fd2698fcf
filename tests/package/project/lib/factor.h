constexpr int kFactor = 10;
