"""The codecs between Gymnasium's spaces and the vectors that agents see and choose."""
