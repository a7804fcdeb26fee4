# pip install -r requirements.txt
# cordis serve
# cordis call blur_detector image_base64=@photo.jpg
plugins:
  - name: blur-detector
    path: .
